// The numbers that sums over paths are taken in: doubles that have a second double for an exponent.
// Like logarithms they never underflow, but a sum needs no exp or log, and nothing here branches on
// a value, so neither does the cost.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "lode/ops/simd/wide_number.h"

namespace lode::internal {

inline constexpr double kLogZero = -std::numeric_limits<double>::infinity();

using simd::Wide;

inline Wide WideFromLog(double log) {
  const double power = log * std::numbers::log2e;
  if (power == kLogZero) return {};
  const double whole = std::floor(power);
  return {std::exp2(power - whole), whole};
}

inline double LogOf(Wide x) { return std::log(x.mantissa) + x.exponent * std::numbers::ln2; }

// The product, with its mantissa in [1, 2) unless it is 0 or NaN.
inline Wide Times(Wide a, Wide b) {
  const double mantissa = a.mantissa * b.mantissa;
  const uint64_t biased = std::bit_cast<uint64_t>(mantissa) >> 52;
  return {mantissa * std::bit_cast<double>((2046 - biased) << 52),
          a.exponent + b.exponent + (static_cast<int>(biased) - 1023)};
}

// `x` / 2^`exponent`, for a finite exponent that is at least its own.
inline double Under(Wide x, double exponent) {
  // Compared as whole numbers, since the compiler would make a branch of doubles.
  const auto shifted = std::bit_cast<int64_t>(x.exponent - exponent + simd::kExponentShift);
  const auto biased = static_cast<uint64_t>(std::max(shifted, std::bit_cast<int64_t>(0x1p52)));
  return x.mantissa * std::bit_cast<double>(biased << 52);
}

// Brings the largest exponent of `count` numbers to 0, since a huge one would absorb what is added
// to it. Returns the logarithm of what they were divided by.
inline double Rescale(Wide* numbers, int64_t count) {
  double top = simd::kLeastExponent;
  for (int64_t i = 0; i < count; ++i) top = std::max(top, numbers[i].exponent);
  if (top == simd::kLeastExponent) return 0;
  for (int64_t i = 0; i < count; ++i) numbers[i].exponent -= top;
  return top * std::numbers::ln2;
}

// What to subtract from `count` log scores to bring the largest to 0.
template <class T>
double Peak(const T* scores, int64_t count) {
  const double peak = *std::max_element(scores, scores + count);
  return peak == kLogZero ? 0 : peak;
}

}  // namespace lode::internal
