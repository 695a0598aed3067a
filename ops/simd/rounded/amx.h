// Blocks of products on Intel's matrix unit, AMX. Only x86-64 has these.
#pragma once

#include "lode/ops/simd/rounded/engine.h"

namespace lode::internal::simd {

// With 64, a strip's lines would lie 4 KiB apart, and in only half of L1's sets.
inline constexpr int64_t kAmxBlockRows = 96;

// A word is two neighbouring elements.
void MultiplyBfloat16OnAmx(const Block& block);
// The left factor has 128 added, as for VNNI.
void MultiplyInt8OnAmx(const Block& block);

}  // namespace lode::internal::simd
