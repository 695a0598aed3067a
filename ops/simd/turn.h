// Copies that reorder a matrix. They take int64 too, and write to `to` or add to it.
#pragma once

#include "lode/framework/view.h"

namespace lode::internal::simd {

template <class T>
void Transpose(const View<const T>& from, const View<T>& to, bool add = false);

// Each row back to front.
template <class T>
void Reverse(const View<const T>& from, const View<T>& to, bool add);

}  // namespace lode::internal::simd
