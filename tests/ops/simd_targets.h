// Running the kernels on each instruction set in turn.
#pragma once

// clang-format off
#include "lode/ops/simd/targets.h"
#include <hwy/targets.h>
// clang-format on

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>

namespace lode::testing {

// Calls `trial` with the kernels forced to each target that they are compiled for and the CPU has,
// the best first. It is told whether the target has FMA; all those that do must give the same bits.
inline void ForEachSimdTarget(const std::function<void(bool has_fma)>& trial) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    trial((target & (HWY_AVX3 | HWY_AVX2 | LODE_ARM_TARGETS)) != 0);
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace lode::testing
