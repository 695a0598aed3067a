// The machine's peak rate of arithmetic, on the instruction set that Lode's kernels use.
#pragma once

#include <cstdint>

namespace lode::internal::simd {

// Does FMAs on registers alone, `rounds` times over, and returns the number of floating-point
// operations.
int64_t BurnFmas(int64_t rounds);

}  // namespace lode::internal::simd
