// The maximum of windows of rows, and its gradient.
#pragma once

#include <cstdint>

#include "lode/framework/view.h"

namespace lode::internal::simd {

// Column w of `taps` has the rows of `x` that window w reads, with -1 for padding. In each column
// of `x`, a window's winner is the first of those that is the largest, or a NaN.

// Sets each row of `out` to what `values` has at its window's winners, or to `none`.
template <class T>
void TakeWinners(const View<const int64_t>& taps, const View<const T>& x,
                 const View<const T>& values, T none, const View<T>& out);

// Adds each row of `dy` to its window's winners, as far as they lie in `dx`, which has the rows of
// the gradient from `top` on.
template <class T>
void GiveToWinners(const View<const int64_t>& taps, const View<const T>& x, const View<const T>& dy,
                   const View<T>& dx, int64_t top);

}  // namespace lode::internal::simd
