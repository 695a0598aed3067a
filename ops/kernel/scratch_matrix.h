// Scratch in the shape of a matrix.
#pragma once

#include <cstdint>

#include "lode/framework/memory.h"
#include "lode/framework/view.h"

namespace lode::internal {

template <class T>
struct ScratchMatrix : Scratch<T> {
  ScratchMatrix(int64_t rows, int64_t cols)
      : Scratch<T>(rows * cols), view{this->data(), rows, cols, cols} {}

  View<T> view;
};

}  // namespace lode::internal
