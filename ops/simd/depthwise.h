// The one loop of a depthwise convolution and of both its gradients.
#pragma once

#include "lode/framework/view.h"
#include "lode/ops/simd/binary.h"

namespace lode::internal::simd {

// Where the terms of some sums lie. Pointers stand in for a copy of the windows, and make padding,
// strides and the ends of sequences all the same to the loop.
template <class T>
struct Terms {
  const T* const* rows;
  int64_t sum_step;
  int64_t term_step;
  int64_t column = 0;

  const T* operator()(int64_t sum, int64_t term) const {
    return rows[sum * sum_step + term * term_step] + column;
  }
  Terms Transposed() const { return {rows, term_step, sum_step, column}; }
  Terms FromColumn(int64_t first) const { return {rows, sum_step, term_step, column + first}; }
};

// out[s][c] = start[s][c] + the sum over t of weights[t][c] terms(s, t)[c], as one chain of FMAs. A
// null `start` stands for zeros; it may be one row (stride 0), or `out`.
template <class T>
void WeightedSums(const Terms<T>& terms, const View<const T>& weights, const Source<T>& start,
                  const View<T>& out);

}  // namespace lode::internal::simd
