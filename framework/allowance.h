// The limit on what checking a file's graph, or making a stream, may cost; see
// `ThreadState::allowance`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lode/framework/error.h"
#include "lode/framework/shape.h"
#include "lode/framework/thread_state.h"

namespace lode::internal {

// Takes `bytes` from this thread's allowance, if it has one. Throws, saying `what` takes them, if
// there are not so many left.
template <class... Parts>
void Spend(uint64_t bytes, const Parts&... what) {
  int64_t& allowance = ThreadState::Current().allowance;
  if (allowance < 0) return;
  Require(std::cmp_less_equal(bytes, allowance), "Tensor", what..., " is beyond the limit for ",
          ThreadState::Current().allowed_for);
  allowance -= static_cast<int64_t>(bytes);
}

// For a value and its node, in each of so many graphs.
inline void SpendOnValue(uint64_t graphs = 1) {
  constexpr uint64_t kForValue = 384;
  Spend(kForValue * graphs, "the number of values");
}

// What is spent while it lives is given back at its end. That memory must be free by then.
class Refund {
 public:
  Refund() = default;
  ~Refund() { ThreadState::Current().allowance = before_; }
  Refund(const Refund&) = delete;
  Refund& operator=(const Refund&) = delete;

 private:
  int64_t before_ = ThreadState::Current().allowance;
};

// A tensor with no elements takes no memory, but ops still count through its other axes.
inline void SpendIfEmpty(const Shape& shape) {
  if (std::ranges::find(shape, 0) == shape.end()) return;
  CheckedElements(shape);
  uint64_t places = 1;
  for (const int64_t size : shape) places *= std::max<int64_t>(size, 1);
  constexpr uint64_t kForEmptyRow = 16;
  Spend(shape.cols() == 0 ? kForEmptyRow * places : places, "the empty shape ", shape);
}

}  // namespace lode::internal
