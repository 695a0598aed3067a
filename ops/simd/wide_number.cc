#include "lode/ops/simd/wide_number.h"

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

using Doubles = Vec<double>;
constexpr int kStep = kLanes<double>;
constexpr int kVectors = kWidePanel / kStep;

// The exponents of x times the columns from `j` on.
HWY_INLINE Doubles Exponents(Wide x, const WideRow& row, int j) {
  return Splat<Doubles>(x.exponent) + Load(row.exponents + j);
}

// Those products themselves, divided by 2^`top`.
HWY_INLINE Doubles Terms(Wide x, const WideRow& row, int j, Doubles top) {
  const Doubles shifted =
      hn::Max(Exponents(x, row, j) - top + Splat<Doubles>(kExponentShift), Splat<Doubles>(0x1p52));
  const Doubles power =
      hn::BitCast(Tag<double>(), hn::ShiftLeft<52>(hn::BitCast(Tag<uint64_t>(), shifted)));
  return Splat<Doubles>(x.mantissa) * Load(row.mantissas + j) * power;
}

void WideProductOf(const Wide* x, const WideRow* panel, int64_t count, Wide* sums) {
  Doubles tops[kVectors];
  Doubles totals[kVectors];
  for (Doubles& top : tops) top = Splat<Doubles>(kLeastExponent);
  for (Doubles& total : totals) total = Splat<Doubles>(0);
  for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      tops[v] = hn::Max(tops[v], Exponents(x[i], panel[i], v * kStep));
    }
  }
  for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      totals[v] = totals[v] + Terms(x[i], panel[i], v * kStep, tops[v]);
    }
  }
  WideRow row;
  for (int v = 0; v < kVectors; ++v) {
    Store(totals[v], row.mantissas + v * kStep);
    Store(tops[v], row.exponents + v * kStep);
  }
  for (int j = 0; j < kWidePanel; ++j) sums[j] = {row.mantissas[j], row.exponents[j]};
}

void WideSharesOf(const Wide* x, const WideRow* panel, int64_t count, const Wide* sums,
                  const double* weights, double* shares, double scale, double* scaled) {
  WideRow row;
  for (int j = 0; j < kWidePanel; ++j) {
    row.mantissas[j] = sums[j].mantissa;
    row.exponents[j] = sums[j].exponent;
  }
  for (int j = 0; j < kWidePanel; j += kStep) {
    const Doubles top = Load(row.exponents + j);
    const Doubles total = Load(row.mantissas + j);
    const Doubles unit = hn::IfThenZeroElse(total == Splat<Doubles>(0), Load(weights + j) / total);
    for (int64_t i = 0; i < count; ++i) {
      const Doubles share = Terms(x[i], panel[i], j, top) * unit;
      Put(share, shares + i * kWidePanel + j, Whole{}, true);
      if (scaled != nullptr) {
        Put(share * Splat<Doubles>(scale), scaled + i * kWidePanel + j, Whole{}, true);
      }
    }
  }
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

HWY_EXPORT(WideProductOf);
HWY_EXPORT(WideSharesOf);

void WideProduct(const Wide* x, const WideRow* panel, int64_t count, Wide* sums) {
  HWY_DYNAMIC_DISPATCH(WideProductOf)(x, panel, count, sums);
}

void WideShares(const Wide* x, const WideRow* panel, int64_t count, const Wide* sums,
                const double* weights, double* shares, double scale, double* scaled) {
  HWY_DYNAMIC_DISPATCH(WideSharesOf)(x, panel, count, sums, weights, shares, scale, scaled);
}

}  // namespace lode::internal::simd
#endif
