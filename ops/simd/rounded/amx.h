// Blocks of products on Intel's matrix unit, AMX. Only x86-64 has these.
#pragma once

#include "lode/ops/simd/rounded/engine.h"

namespace lode::internal::simd {

inline constexpr int64_t kAmxBlockRows = 64;

// A word is two neighbouring elements.
void MultiplyBfloat16OnAmx(const Block& block);
// The left factor has 128 added, as for VNNI.
void MultiplyInt8OnAmx(const Block& block);

}  // namespace lode::internal::simd
