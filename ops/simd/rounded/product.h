// The matrix product in bfloat16 or in int8, on one thread. It hands an engine blocks that suit the
// caches. No blocking changes the bits.
#pragma once

#include "lode/ops/simd/rounded/packing.h"

namespace lode::internal::simd {

// The right-hand factor: panels or, if they are null, a matrix to pack block by block on the way.
struct RoundedRight {
  RoundedPanels packed = {};
  Side plain = {};
};

// c = start + a b. A null `start` stands for zeros, and it may be `c`. In int8, `a` is not
// transposed and `b` is packed.
void MultiplyRounded(const Engine& engine, const Side& a, const RoundedRight& b,
                     const Source<float>& start, const View<float>& c);

}  // namespace lode::internal::simd
