// The machine's peak rate of arithmetic, on the instruction set that Lode's kernels use.
#pragma once

#include <cstdint>

#include "lode/framework/precision.h"

namespace lode::internal::simd {

// Does FMAs on registers alone, `rounds` times over, and returns the number of floating-point
// operations.
int64_t BurnFmas(int64_t rounds);

// Keeps the kernels from AVX-512, and from every extension of AVX2.
void KeepToAvx2();

// The instructions that products of this precision use.
const char* EngineName(Precision precision);

}  // namespace lode::internal::simd
