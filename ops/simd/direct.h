// Matrix products that read their left factor where it lies, on one thread. They suit windows, and
// results so narrow that the blocking of gemm.h would cost more than the arithmetic. As there, each
// element is one chain of FMAs, in order, from its start: null for zeros, one row, or `out`.
#pragma once

#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/pack.h"
#include "lode/ops/simd/terms.h"

namespace lode::internal::simd {

// A right-hand factor, either as it is or packed.
template <class T>
struct Paneled {
  const T* data;
  int64_t row_step;
  int64_t panel_step;  // From a column to the one `kPanel` further on.

  static Paneled Of(const View<const T>& matrix) { return {matrix.data, matrix.stride, kPanel}; }
  static Paneled Packed(const T* panels, int64_t rows) { return {panels, kPanel, rows * kPanel}; }
};

// out[s] = start[s] + the sum over t < `count`, and then k < `depth`, of
// terms(s, t)[k] b[t * depth + k].
template <class T>
void SumProducts(const Terms<T>& terms, int64_t count, int64_t depth, const Paneled<T>& b,
                 const Source<T>& start, const View<T>& out);

// out[i] = start[i] + the sum over s < `count` of terms(s, `term`)[i] b[s].
template <class T>
void SumOuterProducts(const Terms<T>& terms, int64_t term, int64_t count, const Paneled<T>& b,
                      const Source<T>& start, const View<T>& out);

}  // namespace lode::internal::simd
