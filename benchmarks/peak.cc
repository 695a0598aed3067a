#include "benchmarks/peak.h"

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/rounded/engine.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

int64_t BurnFmasF32(int64_t rounds) {
  using V = Vec<float>;
  constexpr int kSums = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 24 : 12;  // As in a tile.
  volatile float opaque = 0.5F;
  const V half = hn::Set(Tag<float>(), opaque);
  V sums[kSums];
#pragma GCC unroll 24
  for (V& sum : sums) sum = hn::Set(Tag<float>(), opaque);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (V& sum : sums) sum = hn::MulAdd(sum, half, half);
  }
#pragma GCC unroll 24
  for (const V& sum : sums) opaque = hn::GetLane(sum);
  return rounds * kSums * kLanes<float> * 2;
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(BurnFmas);

int64_t BurnFmas(int64_t rounds) { return HWY_DYNAMIC_DISPATCH(BurnFmasF32)(rounds); }

void KeepToAvx2() {
  hwy::DisableTargets(HWY_AVX3);
  for (const Precision precision : {Precision::kBfloat16, Precision::kInt8})
    SetEngine(precision, EnginesOf(precision).back());
}

const char* EngineName(Precision precision) {
  return precision == Precision::kFloat32 ? "FMA" : EngineFor(precision).name;
}

}  // namespace lode::internal::simd
#endif
