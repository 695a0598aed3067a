// The innermost step of a matrix product whose right-hand factor is packed in panels.
#if defined(LODE_OPS_SIMD_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LODE_OPS_SIMD_TILE_INL_H
#undef LODE_OPS_SIMD_TILE_INL_H
#else
#define LODE_OPS_SIMD_TILE_INL_H
#endif

#include <algorithm>

#include "lode/ops/simd/pack.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

using V = Vec<float>;
inline constexpr int kPanelVectors = kPanel / kLanes<float>;

// Three quarters of the registers hold sums; the rest hold the operands.
inline constexpr int kSums = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 24 : 12;

// One way to add a product to a sum, in each lane of 32 bits.
struct Fma {
  static HWY_INLINE V MulAdd(V left, V right, V sum) { return hn::MulAdd(left, right, sum); }
};

// The lanes of vector `v` of a tile, whose `width` is `Whole` or its columns.
HWY_INLINE Whole LanesOf(Whole width, int /*v*/) { return width; }
HWY_INLINE int LanesOf(int width, int v) {
  return std::clamp(width - v * kLanes<float>, 0, kLanes<float>);
}

// Adds one step of the inner dimension to the sums. Whichever operand takes fewer registers is
// held, and the other passes through one.
template <class Way, int kRows, int kVectors>
HWY_INLINE void Step(const float* a, int64_t a_stride, const float* b, int64_t b_stride,
                     V (&sums)[kRows][kVectors]) {
  const auto weights = [&](int v) HWY_ATTR {
    return Load(b + v / kPanelVectors * b_stride + v % kPanelVectors * kLanes<float>);
  };
  if constexpr (kRows >= kVectors) {
    V held[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) held[v] = weights(v);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const V x = hn::Set(Tag<float>(), a[r * a_stride]);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[r][v] = Way::MulAdd(x, held[v], sums[r][v]);
    }
  } else {
    V held[kRows];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) held[r] = hn::Set(Tag<float>(), a[r * a_stride]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      V w = weights(v);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
      // Keeps the compiler from loading it again for each row.
      if constexpr (kRows > 1) asm("" : "+v"(w.raw));
#endif
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) sums[r][v] = Way::MulAdd(held[r], w, sums[r][v]);
    }
  }
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
