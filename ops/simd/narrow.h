// Loops over rows of very few elements, where a loop along each row would be all overhead.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "lode/ops/simd/binary.h"

namespace lode::internal::simd {

inline constexpr int64_t kNarrowest = 4;

// Calls `body(cols)`: with a constant, so that its loops unroll, if that is at most `kNarrowest`.
template <class Body>
[[gnu::always_inline]] inline void WithWidth(int64_t cols, const Body& body) {
  switch (cols) {
    case 1:
      return body(std::integral_constant<int64_t, 1>());
    case 2:
      return body(std::integral_constant<int64_t, 2>());
    case 3:
      return body(std::integral_constant<int64_t, 3>());
    case 4:
      return body(std::integral_constant<int64_t, 4>());
    default:
      return body(cols);
  }
}

// Gives parts of an operand as runs of elements, so that one plain loop serves every kind of
// broadcast. What does not lie that way already is written out.
template <class T>
class Runs {
 public:
  static constexpr int64_t kLongest = 1024;

  explicit Runs(const Source<T>& source) : source_(source) {}

  // The columns from `col` on of the rows from `row` on. If there are several rows, they are whole.
  const T* Of(int64_t row, int64_t rows, int64_t col, int64_t cols) {
    const Source<T> from = source_.From(row);
    if (!from.splat && (rows == 1 || from.stride == cols)) return from.data + col;
    const bool repeats = from.stride == 0 || (rows == 1 && col > 0);
    if (!repeats || written_ < rows * cols) Copy<T>(from, {room_, rows, cols, cols});
    written_ = std::max(written_, rows * cols);
    return room_;
  }

 private:
  const Source<T> source_;
  int64_t written_ = 0;
  alignas(64) T room_[kLongest];
};

// Calls `body(first element of out, count, runs of the sources...)` on runs that cover `out`.
template <class T, class Body, class... From>
void ForRuns(const View<T>& out, const Body& body, Runs<From>&&... sources) {
  constexpr int64_t kLongest = Runs<T>::kLongest;
  const int64_t height =
      out.contiguous() ? std::max<int64_t>(kLongest / std::max<int64_t>(out.cols, 1), 1) : 1;
  for (int64_t row = 0; row < out.rows; row += height) {
    const int64_t rows = std::min(height, out.rows - row);
    for (int64_t col = 0; col < out.cols; col += kLongest) {
      const int64_t cols = std::min(kLongest, out.cols - col);
      body(out[row] + col, rows * cols, sources.Of(row, rows, col, cols)...);
    }
  }
}

}  // namespace lode::internal::simd
