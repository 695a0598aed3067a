#include "lode/data/internal/encoding.h"

#include <array>
#include <bit>
#include <cstring>

namespace lode::internal {
namespace {

static_assert(std::endian::native == std::endian::little, "Tensor files are little-endian");

float FromFloat16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t exponent = (bits >> 10) & 0x1FU;
  const uint32_t fraction = bits & 0x3FFU;
  if (exponent == 0) {
    const float subnormal = static_cast<float>(fraction) * 0x1p-24F;
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(subnormal));
  }
  const uint32_t rebiased = exponent == 0x1F ? 0xFF : exponent + 127 - 15;
  return std::bit_cast<float>(sign | rebiased << 23 | fraction << 13);
}

float FromBfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

int64_t FromInteger(int64_t value) { return value; }

// From the back, so that no element is overwritten before it is read.
template <class Stored, auto kConvert = FromInteger>
void WidenInPlace(char* data, int64_t count) {
  for (int64_t i = count - 1; i >= 0; --i) {
    Stored stored;
    std::memcpy(&stored, data + i * sizeof(stored), sizeof(stored));
    const auto value = kConvert(stored);
    std::memcpy(data + i * sizeof(value), &value, sizeof(value));
  }
}

// The first three stand in the order of `DType`.
constexpr auto kEncodings = std::to_array<Encoding>({
    {"F32", "f4", 4, DType::kFloat32, nullptr},
    {"F64", "f8", 8, DType::kFloat64, nullptr},
    {"I64", "i8", 8, DType::kInt64, nullptr},
    {"F16", "f2", 2, DType::kFloat32, WidenInPlace<uint16_t, FromFloat16>},
    {"BF16", "", 2, DType::kFloat32, WidenInPlace<uint16_t, FromBfloat16>},
    {"I32", "i4", 4, DType::kInt64, WidenInPlace<int32_t>},
    {"I16", "i2", 2, DType::kInt64, WidenInPlace<int16_t>},
    {"I8", "i1", 1, DType::kInt64, WidenInPlace<int8_t>},
    {"U32", "u4", 4, DType::kInt64, WidenInPlace<uint32_t>},
    {"U16", "u2", 2, DType::kInt64, WidenInPlace<uint16_t>},
    {"U8", "u1", 1, DType::kInt64, WidenInPlace<uint8_t>},
    {"BOOL", "b1", 1, DType::kInt64, WidenInPlace<uint8_t>},
});

}  // namespace

absl::Span<const Encoding> Encodings() { return kEncodings; }

const Encoding& EncodingOf(DType dtype) { return kEncodings[static_cast<int>(dtype)]; }

Tensor ReadElements(Input& input, const Shape& shape, const Encoding& encoding,
                    absl::FunctionRef<void(absl::Span<char>)> inspect) {
  return WithElement(encoding.dtype, [&]<class T>() {
    return Tensor::Generate<T>(shape, [&](absl::Span<T> values) {
      const absl::Span<char> bytes(reinterpret_cast<char*>(values.data()),
                                   values.size() * encoding.size);
      input.Fill(bytes.data(), bytes.size());
      inspect(bytes);
      if (encoding.widen != nullptr) encoding.widen(bytes.data(), std::ssize(values));
    });
  });
}

std::string_view BytesOf(const Tensor& tensor) {
  return WithElement(tensor.dtype(), [&]<class T>() {
    const absl::Span<const T> values = tensor.data<T>();
    return std::string_view(reinterpret_cast<const char*>(values.data()),
                            values.size() * sizeof(T));
  });
}

}  // namespace lode::internal
