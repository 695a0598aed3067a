#include "lode/data/internal/encoding.h"

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace lode::internal {
namespace {

static_assert(std::endian::native == std::endian::little, "Tensor files are little-endian");

template <class Narrow>
float FromBits(uint16_t bits) {
  return static_cast<float>(Eigen::numext::bit_cast<Narrow>(bits));
}

// The upper byte of a float16.
float FromE5M2(uint8_t bits) { return FromBits<Eigen::half>(bits << 8); }

// A float16 with one exponent bit fewer, a bias of 7 for 15, and no infinity.
float FromE4M3(uint8_t bits) {
  if ((bits & 0x7F) == 0x7F) return NAN;
  return 256 * FromBits<Eigen::half>((bits & 0x80) << 8 | (bits & 0x7F) << 7);
}

int64_t FromInteger(int64_t value) { return value; }
float FromInt8(int8_t value) { return value; }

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
    {"F16", "f2", 2, DType::kFloat32, WidenInPlace<uint16_t, FromBits<Eigen::half>>},
    {"BF16", "", 2, DType::kFloat32, WidenInPlace<uint16_t, FromBits<Eigen::bfloat16>>},
    {"F8_E5M2", "", 1, DType::kFloat32, WidenInPlace<uint8_t, FromE5M2>},
    {"F8_E4M3", "", 1, DType::kFloat32, WidenInPlace<uint8_t, FromE4M3>},
    {"I32", "i4", 4, DType::kInt64, WidenInPlace<int32_t>},
    {"I16", "i2", 2, DType::kInt64, WidenInPlace<int16_t>},
    {"I8", "i1", 1, DType::kInt64, WidenInPlace<int8_t>},
    {"U64", "u8", 8, DType::kInt64, nullptr},
    {"U32", "u4", 4, DType::kInt64, WidenInPlace<uint32_t>},
    {"U16", "u2", 2, DType::kInt64, WidenInPlace<uint16_t>},
    {"U8", "u1", 1, DType::kInt64, WidenInPlace<uint8_t>},
    {"BOOL", "b1", 1, DType::kInt64, WidenInPlace<uint8_t>},
});

}  // namespace

absl::Span<const Encoding> Encodings() { return kEncodings; }

const Encoding& EncodingOf(DType dtype) { return kEncodings[static_cast<int>(dtype)]; }

const Encoding& ScaledInt8() {
  static constexpr Encoding kScaled = {"I8", "", 1, DType::kFloat32,
                                       WidenInPlace<int8_t, FromInt8>};
  return kScaled;
}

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

bool Overflowed(const Tensor& tensor, const Encoding& encoding) {
  return encoding.safetensors == "U64" &&
         std::ranges::any_of(tensor.data<int64_t>(), [](int64_t value) { return value < 0; });
}

std::string_view BytesOf(const Tensor& tensor) {
  return WithElement(tensor.dtype(), [&]<class T>() {
    const absl::Span<const T> values = tensor.data<T>();
    return std::string_view(reinterpret_cast<const char*>(values.data()),
                            values.size() * sizeof(T));
  });
}

}  // namespace lode::internal
