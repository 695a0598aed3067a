// Matrix products in bfloat16 and in int8, in parallel.
#pragma once

#include "lode/ops/kernel/product.h"
#include "lode/ops/simd/rounded/product.h"

namespace lode::internal {

// The packed form of `factor`. It lives as long as its storage or, failing that, `spare`.
simd::RoundedPanels RoundedPanelsOf(const simd::Engine& engine, const Factor<float>& factor,
                                    Buffer& spare);

// `Multiply`, for a `b` whose precision is not float32.
void MultiplyRounded(const View<const float>& a, const Factor<float>& b,
                     const simd::Source<float>& start, const View<float>& c);

// c = start + a b, for factors that are not worth keeping packed.
void MultiplyInBfloat16(const simd::Side& a, const simd::Side& b, const simd::Source<float>& start,
                        const View<float>& c);

}  // namespace lode::internal
