// Memory as kernels see it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

namespace lode {

// Rows of elements that belong to someone else. A tensor's axis 0 gives the rows, and its other
// axes, flattened, the columns. Inside a recurrence a row of a vector or matrix may be part of a
// wider one, so row-wise kernels must go through `stride`. All other operands are contiguous.
template <class T>
struct View {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // Elements from one row to the next.

  // The first element of a row.
  T* operator[](int64_t row) const { return data + row * stride; }
  // The number of elements.
  int64_t size() const { return rows * cols; }
  // True if no gap lies between rows.
  bool contiguous() const { return stride == cols || rows <= 1; }
  // The rows, or the columns, [begin, end).
  View Rows(int64_t begin, int64_t end) const {
    return {(*this)[begin], end - begin, cols, stride};
  }
  View Cols(int64_t begin, int64_t end) const { return {data + begin, rows, end - begin, stride}; }
  // Sets every element.
  void Fill(std::remove_const_t<T> value) const {
    if (contiguous()) return static_cast<void>(std::fill_n(data, size(), value));
    for (int64_t row = 0; row < rows; ++row) std::fill_n((*this)[row], cols, value);
  }

  operator View<const T>() const { return {data, rows, cols, stride}; }
};

// What a gradient kernel is to do with one of its results.
enum class Request : uint8_t {
  kSkip,   // Nothing: there is no buffer.
  kWrite,  // Set every element, and read none: the buffer holds rubbish.
  kAdd,    // Add to what is there.
};

// Where one operand's gradient goes. It is false if the request is to skip.
template <class T>
struct GradientView : View<T> {
  Request request = Request::kSkip;

  explicit operator bool() const { return request != Request::kSkip; }
  // True if the request is to add.
  bool add() const { return request == Request::kAdd; }
  // Writes or adds one element, as requested.
  void Put(int64_t row, int64_t col, T value) const {
    T& element = (*this)[row][col];
    element = add() ? element + value : value;
  }
  // A view to add to, for a kernel that reaches some elements twice or never. Call it once.
  View<T> Zeroed() const {
    if (request == Request::kWrite) this->Fill(0);
    return *this;
  }
};

}  // namespace lode
