// The float32 matrix product, on one thread.
//
// Each element of a result is one chain of FMAs over the inner dimension, in order, starting from
// its initial value. No tile size, blocking or vector width changes that, so neither do the bits.
#pragma once

#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/pack.h"

namespace lode::internal::simd {

// The right-hand factor: panels or, if they are null, a matrix to pack block by block on the way.
struct Right {
  Panels packed = {};
  View<const float> matrix = {};
  bool transposed = false;
};

// c = start + a b. A null `start` stands for zeros, and it may be `c`.
void Multiply(View<const float> a, const Right& b, Source<float> start, View<float> c);

// c = transpose(a) b, or c += that.
void MultiplyTransposed(View<const float> a, Panels b, View<float> c, bool add);

}  // namespace lode::internal::simd
