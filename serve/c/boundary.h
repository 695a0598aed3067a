// Where C meets C++.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lode/c.h"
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

}  // namespace lode::internal

// NOLINTNEXTLINE(readability-identifier-naming)
struct lode_model {
  lode::Function function;
  std::deque<lode::internal::Described> inputs;
  std::deque<lode::internal::Described> outputs;
  std::atomic<int> threads = 1;
};
