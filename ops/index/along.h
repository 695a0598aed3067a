// The positions along an axis as ranges of a matrix, for the ops that join and cut.
#pragma once

#include <cstdint>

#include "lode/framework/shape.h"
#include "lode/framework/view.h"

namespace lode::internal {

// A tensor as a matrix in which positions along `axis` are ranges of rows, for axis 0, or of
// columns; and the range [begin, end) of it.
template <class T>
View<T> Along(View<T> all, const Shape& shape, int axis, int64_t begin, int64_t end) {
  if (axis == 0) return all.Rows(begin, end);
  const int64_t inner = shape.Product(axis + 1, shape.rank());
  if (axis > 1) {
    const int64_t cols = shape[axis] * inner;
    all = {all.data, all.rows * shape.Product(1, axis), cols, cols};
  }
  return all.Cols(begin * inner, end * inner);
}

template <class T>
View<T> Along(View<T> all, const Shape& shape, int axis) {
  return axis == 0 ? all : Along(all, shape, axis, 0, shape[axis]);
}

inline int FromFront(int axis, const Shape& shape) { return axis < 0 ? axis + shape.rank() : axis; }

}  // namespace lode::internal
