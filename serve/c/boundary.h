// Where C meets C++.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lode/c.h"
#include "lode/data/internal/input.h"
#include "lode/graph/function.h"

namespace lode::internal {

// A tensor as C sees it, with the arrays that this points into.
struct Described {
  explicit Described(const TensorSpec& spec);
  explicit Described(Tensor result);
  Described(const Described&) = delete;
  Described& operator=(const Described&) = delete;

  Tensor tensor;
  Shape shape;
  std::vector<int64_t> lengths;
  lode_tensor view;
};

// In a `catch`: keeps the exception's message for `lode_last_error`.
void KeepError() noexcept;

// The result of `body`; or, if that throws, null or -1.
template <class Body, class Result = std::invoke_result_t<Body>>
Result Guarded(const Body& body) noexcept {
  try {
    return body();
  } catch (...) {
    KeepError();
    if constexpr (std::is_pointer_v<Result>) {
      return nullptr;
    } else {
      return -1;
    }
  }
}

// Throws if the argument `name` is null.
template <class T>
T* Given(T* pointer, std::string_view name) {
  Require(pointer != nullptr, name, "it is NULL");
  return pointer;
}

// The `count` items of the argument `name`, which may be null if there are none.
template <class T>
absl::Span<const T> Array(const T* first, int64_t count, std::string_view name) {
  Require(count >= 0, name, "it cannot have ", count, " items");
  return {count > 0 ? Given(first, name) : first, static_cast<size_t>(count)};
}

inline Location BytesAt(const void* bytes, int64_t size) {
  const absl::Span<const char> all = Array(static_cast<const char*>(bytes), size, "bytes");
  return Location::Memory({all.data(), all.size()});
}

// Throws unless there is such an item.
template <class List>
const auto& At(const List& all, int64_t index) {
  Require(index >= 0 && index < std::ssize(all), "index", index, " is not below ", all.size());
  return all[index];
}

// A copy of the argument `name`. It has the dtype, rank and depth of `spec`, or this throws.
Tensor Copied(const lode_tensor& x, const TensorSpec& spec, const std::string& name);

}  // namespace lode::internal

// NOLINTNEXTLINE(readability-identifier-naming)
struct lode_model {
  lode::Function function;
  std::deque<lode::internal::Described> inputs;
  std::deque<lode::internal::Described> outputs;
  std::atomic<int> threads = 1;
};
