#include "lode/ops/simd/rounded/definition.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

namespace lode::internal::simd {
namespace {

// The nearest, and of two that are equally near the even one. A denormal is zero.
float NearestBfloat16(float value) {
  if (!(std::abs(value) >= std::numeric_limits<float>::min())) return value * 0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::bit_cast<float>((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF'0000);
}

// Each run has one chain of FMAs from zero for its even terms, and one for its odd.
void AddInBfloat16(const View<const float>& a, const View<const float>& b, const View<float>& c) {
  for (int64_t i = 0; i < c.rows; ++i) {
    for (int64_t j = 0; j < c.cols; ++j) {
      for (int64_t first = 0; first < a.cols; first += kRun) {
        std::array<float, 2> chains = {};
        for (int64_t k = first; k < std::min(first + kRun, a.cols); ++k) {
          chains[k % 2] =
              std::fma(NearestBfloat16(a[i][k]), NearestBfloat16(b[k][j]), chains[k % 2]);
        }
        c[i][j] += chains[0] + chains[1];
      }
    }
  }
}

// The sums are exact, so they have no order.
void AddInInt8(const View<const float>& a, const View<const float>& b, const View<float>& c) {
  std::vector<float> of_rows(c.rows);
  std::vector<float> of_columns(c.cols);
  Int8Scales(a, /*by_rows=*/true, of_rows.data());
  Int8Scales(b, /*by_rows=*/false, of_columns.data());
  for (int64_t i = 0; i < c.rows; ++i) {
    for (int64_t j = 0; j < c.cols; ++j) {
      const float left = Int8Inverse(of_rows[i]);
      const float right = Int8Inverse(of_columns[j]);
      int32_t sum = 0;
      for (int64_t k = 0; k < a.cols; ++k)
        sum += static_cast<int32_t>(Int8Of(a[i][k], left) * Int8Of(b[k][j], right));
      c[i][j] += static_cast<float>(sum) * (of_rows[i] * of_columns[j]);
    }
  }
}

}  // namespace

void AddAsDefined(Precision precision, const View<const float>& a, const View<const float>& b,
                  const View<float>& c) {
  precision == Precision::kInt8 ? AddInInt8(a, b, c) : AddInBfloat16(a, b, c);
}

}  // namespace lode::internal::simd
