// Memory that a thread will need soon.
//
// A matrix product leaves the memory bus idle, and the ops around it spend most of their time
// waiting for that bus. So they note here what they will touch, and the product's inner loop
// fetches it into L2, a little at a time. It is only a hint: no result depends on it.
#pragma once

#include <array>
#include <cstdint>

#include "lode/framework/thread_state.h"
#include "lode/framework/view.h"

namespace lode::internal::simd {

class Lookahead {
 public:
  static Lookahead& OfThisThread() {
    if (Lookahead* lent = ThreadState::Current().lookahead) return *lent;
    return ThreadsOwn<Lookahead>();
  }

  void Clear() { size_ = 0; }

  // What was added last is fetched first.
  template <class T>
  void Add(const View<const T>& rows) {
    if (size_ == std::ssize(stack_)) Clear();
    if (rows.rows <= 0 || rows.cols <= 0) return;
    constexpr auto kSize = static_cast<int64_t>(sizeof(T));
    const bool flat = rows.contiguous();
    stack_[size_++] = {reinterpret_cast<const char*>(rows.data), flat ? 1 : rows.rows,
                       (flat ? rows.size() : rows.cols) * kSize, rows.stride * kSize};
  }

  // Fetches the next few cache lines.
  template <int64_t kLines = 8>
  [[gnu::always_inline]] void Advance() {
    constexpr int64_t kLine = 64;
    if (size_ == 0) return;
    Range& top = stack_[size_ - 1];
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLines; ++i) __builtin_prefetch(top.row + top.done + i * kLine, 0, 2);
    top.done += kLines * kLine;
    if (top.done < top.bytes) return;
    top.done = 0;
    top.row += top.stride;
    if (--top.rows == 0) --size_;
  }

 private:
  struct Range {
    const char* row = nullptr;
    int64_t rows = 0;
    int64_t bytes = 0;  // Of a row.
    int64_t stride = 0;
    int64_t done = 0;
  };

  std::array<Range, 32> stack_ = {};
  int64_t size_ = 0;
};

}  // namespace lode::internal::simd
