// Windows that are read where they lie.
#pragma once

#include <cstdint>

#include "lode/framework/view.h"

namespace lode::internal::simd {

// The row that each term of each of some sums reads. They are evenly spaced in a matrix or, where
// padding and the ends of sequences get in the way, in a table of pointers.
template <class T>
struct Terms {
  const T* matrix = nullptr;
  const T* const* table = nullptr;
  int64_t sum_step = 0;
  int64_t term_step = 0;
  int64_t column = 0;

  // Term t of sum s is row `s * stride + t * dilation` of `rows`.
  static Terms Of(const View<const T>& rows, int64_t stride = 1, int64_t dilation = 1) {
    return {rows.data, nullptr, stride * rows.stride, dilation * rows.stride};
  }

  // One term of each of the sums from `first` on.
  template <int kSums>
  [[gnu::always_inline]] void Find(int64_t first, int64_t term, const T* (&rows)[kSums]) const {
    const int64_t at = first * sum_step + term * term_step;
    if (table != nullptr) {
#pragma GCC unroll 8
      for (int s = 0; s < kSums; ++s) rows[s] = table[at + s * sum_step] + column;
    } else {
#pragma GCC unroll 8
      for (int s = 0; s < kSums; ++s) rows[s] = matrix + at + s * sum_step + column;
    }
  }

  Terms Transposed() const { return {matrix, table, term_step, sum_step, column}; }
  Terms FromColumn(int64_t first) const {
    return {matrix, table, sum_step, term_step, column + first};
  }
};

}  // namespace lode::internal::simd
