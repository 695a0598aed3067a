#include "lode/framework/precision.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <ostream>

#include "lode/framework/memory.h"

namespace lode {
namespace {

constexpr std::array<const char*, 3> kPrecisionNames = {"float32", "bfloat16", "int8"};

// Magnitudes are in the order of their bits, in which a NaN comes last.
int32_t MagnitudeBits(float value) { return std::bit_cast<int32_t>(value) & 0x7FFF'FFFF; }

}  // namespace

std::ostream& operator<<(std::ostream& out, Precision precision) {
  return out << AbslUnparseFlag(precision);
}

bool AbslParseFlag(absl::string_view text, Precision* precision, std::string* error) {
  const auto* name = std::find(kPrecisionNames.begin(), kPrecisionNames.end(), text);
  if (name == kPrecisionNames.end()) {
    *error = "the precision must be float32, bfloat16 or int8";
    return false;
  }
  *precision = static_cast<Precision>(name - kPrecisionNames.begin());
  return true;
}

std::string AbslUnparseFlag(Precision precision) {
  const auto number = static_cast<int>(precision);
  return internal::IsPrecision(precision) ? kPrecisionNames[number] : std::to_string(number);
}

float internal::Int8Scale(int32_t largest_bits) {
  const auto largest = std::bit_cast<float>(largest_bits);
  return std::isfinite(largest) ? largest / 127 : std::numeric_limits<float>::quiet_NaN();
}

void internal::Int8Scales(const View<const float>& x, bool by_rows, float* scales) {
  const int64_t count = by_rows ? x.rows : x.cols;
  const Scratch<int32_t> largest(count);
  std::fill_n(largest.data(), count, 0);
  for (int64_t r = 0; r < x.rows; ++r) {
    const float* row = x[r];
    if (by_rows) {
      int32_t most = 0;
      for (int64_t c = 0; c < x.cols; ++c) most = std::max(most, MagnitudeBits(row[c]));
      largest[r] = most;
    } else {
      for (int64_t c = 0; c < x.cols; ++c) largest[c] = std::max(largest[c], MagnitudeBits(row[c]));
    }
  }
  std::transform(largest.data(), largest.data() + count, scales, Int8Scale);
}

void internal::RoundToInt8(const View<const float>& x, bool by_rows, const View<float>& out) {
  const Scratch<float> scales(by_rows ? x.rows : x.cols);
  Int8Scales(x, by_rows, scales.data());
  const auto round = [](float value, float scale) {
    return Int8Of(value, Int8Inverse(scale)) * scale;
  };
  for (int64_t r = 0; r < x.rows; ++r) {
    if (by_rows) {
      std::transform(x[r], x[r] + x.cols, out[r],
                     [&, scale = scales[r]](float value) { return round(value, scale); });
    } else {
      std::transform(x[r], x[r] + x.cols, scales.data(), out[r], round);
    }
  }
}

}  // namespace lode
