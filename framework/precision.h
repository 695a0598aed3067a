// How finely the products with a weight round their operands.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iosfwd>
#include <string>

#include "absl/strings/string_view.h"
#include "lode/framework/view.h"

namespace lode {

// The numbers that a matrix product multiplies. Tensors stay float32 whichever it is, and each has
// the same bits on every processor. docs/precision.md defines the arithmetic.
enum class Precision { kFloat32, kBfloat16, kInt8 };

// Prints "float32", "bfloat16" or "int8".
std::ostream& operator<<(std::ostream& out, Precision precision);

// Reads one of those names, and gives it back; so a `Precision` can be an Abseil flag.
bool AbslParseFlag(absl::string_view text, Precision* precision, std::string* error);
std::string AbslUnparseFlag(Precision precision);

namespace internal {

constexpr bool IsPrecision(Precision precision) {
  return precision >= Precision::kFloat32 && precision <= Precision::kInt8;
}

// Rounding would cost such a weight more time than it saves, so its products stay float32.
constexpr bool IsNarrow(int64_t inputs, int64_t outputs) { return std::min(inputs, outputs) <= 16; }

// In int8, each row of a matrix, or each column, is whole numbers from -127 to 127 times a scale.
// Whoever calls these holds a `FloatMode`.

// The scale of values whose bits, without the sign, are at most these. It is NaN unless all of them
// are finite.
float Int8Scale(int32_t largest_bits);
// That of each row of `x`, or of each column.
void Int8Scales(const View<const float>& x, bool by_rows, float* scales);

// What a value is multiplied by, to be divided by its scale.
inline float Int8Inverse(float scale) { return scale > 0 ? 1 / scale : 0; }
// The whole number for `value`. Adding 1.5 * 2^23 rounds to the nearest, and a tie to the even one.
inline float Int8Of(float value, float inverse) {
  return inverse > 0 ? (value * inverse + 0x1.8p23F) - 0x1.8p23F : 0;
}

// Sets `out` to the values that `x` has in int8. Doing that again changes nothing.
void RoundToInt8(const View<const float>& x, bool by_rows, const View<float>& out);

}  // namespace internal
}  // namespace lode
