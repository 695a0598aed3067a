// Running products in bfloat16 or in int8 on each engine in turn.
#pragma once

#include <optional>
#include <string_view>

#include "lode/ops/simd/rounded/engine.h"
#include "tests/ops/amx_emulator.h"
#include "tests/ops/simd_targets.h"

namespace lode::testing {

// Whether the processor has what the AVX-512 engines need, and AMX's besides its matrices.
inline bool HasAvx512Dots() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

// Calls `trial` with each engine that the processor has, even a slow one, on each target. AMX is
// emulated where it is missing. `trial` is told whether the target has FMA.
inline void ForEachEngine(Precision precision, const std::function<void(bool has_fma)>& trial) {
  ForEachSimdTarget([&](bool has_fma) {
    for (const internal::simd::Engine* engine : internal::simd::EnginesOf(precision)) {
      SCOPED_TRACE(engine->name);
      const std::string_view name = engine->name;
      std::optional<AmxEmulator> emulator;
      if (!engine->usable()) {
        if (!HasAvx512Dots() || (name != "AMX" && name != "AVX-512 BF16")) continue;
        if (name == "AMX") emulator.emplace();
      }
      internal::simd::SetEngine(precision, engine);
      trial(has_fma);
    }
  });
  internal::simd::SetEngine(precision, nullptr);
}

}  // namespace lode::testing
