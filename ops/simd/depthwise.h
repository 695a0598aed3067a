// The one loop of a depthwise convolution and of both its gradients.
#pragma once

#include "lode/framework/view.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/terms.h"

namespace lode::internal::simd {

// out[s][c] = start[s][c] + the sum over t of weights[t][c] terms(s, t)[c], as one chain of FMAs. A
// null `start` stands for zeros; it may be one row (stride 0), or `out`.
template <class T>
void WeightedSums(const Terms<T>& terms, const View<const T>& weights, const Source<T>& start,
                  const View<T>& out);

}  // namespace lode::internal::simd
