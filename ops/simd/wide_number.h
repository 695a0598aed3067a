// A vector times a matrix, and its gradient, in numbers of unbounded range.
#pragma once

#include <cstdint>
#include <limits>

namespace lode::internal::simd {

// `mantissa` 2^`exponent`. The mantissa is not negative and the exponent is whole. That of 0 is at
// most `kLeastExponent`, so 0 is never the largest term of a sum.
struct Wide {
  double mantissa = 0;
  double exponent = -std::numeric_limits<double>::infinity();
};

inline constexpr double kLeastExponent = std::numeric_limits<double>::lowest();
// Added to n in [-1022, 0], it leaves in the low bits the exponent field of 2^n.
inline constexpr double kExponentShift = 0x1p52 + 1023;

// A matrix is kept in panels of this many columns, each a run of `WideRow`s.
inline constexpr int kWidePanel = 8;

struct WideRow {
  double mantissas[kWidePanel];
  double exponents[kWidePanel];
};

// Sets the `kWidePanel` sums of x[i] panel[i][j] over the `count` rows i.
void WideProduct(const Wide* x, const WideRow* panel, int64_t count, Wide* sums);

// Shares out `weights[j]` among the terms of `sums[j]`, in proportion to their sizes. Adds each
// share to `shares`, and `scale` times it to `scaled` if that is not null. Both have the panel's
// shape.
void WideShares(const Wide* x, const WideRow* panel, int64_t count, const Wide* sums,
                const double* weights, double* shares, double scale, double* scaled);

}  // namespace lode::internal::simd
