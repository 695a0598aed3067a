// The softmax of attention's scores, of which each row counts only some.
#pragma once

#include <cstdint>

#include "lode/framework/view.h"

namespace lode::internal::simd {

// The columns [begin, end) that a row sees, and what is added to them, if anything.
template <class T>
struct Sight {
  int64_t begin;
  int64_t end;
  const T* bias;  // That of column `begin`, and so on.

  int64_t count() const { return end - begin; }
};

// Turns `scores` into weights: the softmax of `scale` times those that a row sees, plus its bias,
// and zeros elsewhere. Each row of `norms` gets two numbers that give those weights again.
template <class T>
void Weigh(View<T> scores, const Sight<T>* sights, T scale, View<T> norms);

// Turns any columns of the same `scores` into their weights, and the gradients of those weights,
// `slopes`, into the gradients of what the softmax took. `means` has the sum of weight times slope
// over each whole row.
template <class T>
void WeighAgain(View<T> scores, const Sight<T>* sights, T scale, View<const T> norms,
                const T* means, View<T> slopes);

}  // namespace lode::internal::simd
