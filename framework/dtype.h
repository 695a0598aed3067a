// Element types.
#pragma once

#include <concepts>
#include <cstdint>
#include <ostream>

namespace lode {

// The type of a tensor's elements.
enum class DType : uint8_t { kFloat32, kFloat64, kInt64 };

// The C++ types that a tensor can hold.
template <class T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, int64_t>;

// The dtype of a C++ type.
template <Element T>
inline constexpr DType kDTypeOf = std::same_as<T, float>    ? DType::kFloat32
                                  : std::same_as<T, double> ? DType::kFloat64
                                                            : DType::kInt64;

// Prints "float32", "float64" or "int64".
inline std::ostream& operator<<(std::ostream& out, DType dtype) {
  if (dtype == DType::kInt64) return out << "int64";
  return out << (dtype == DType::kFloat32 ? "float32" : "float64");
}

namespace internal {

constexpr bool IsFloat(DType dtype) { return dtype != DType::kInt64; }
constexpr int64_t SizeOf(DType dtype) { return dtype == DType::kFloat32 ? 4 : 8; }

// Calls `body.template operator()<T>()` for float or double, as `dtype` says.
template <class Body>
decltype(auto) WithFloat(DType dtype, const Body& body) {
  if (dtype == DType::kFloat32) return body.template operator()<float>();
  return body.template operator()<double>();
}

// The same for all three element types.
template <class Body>
decltype(auto) WithElement(DType dtype, const Body& body) {
  if (dtype == DType::kInt64) return body.template operator()<int64_t>();
  return WithFloat(dtype, body);
}

}  // namespace internal
}  // namespace lode
