// Where the windows of a convolution or a pooling lie.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/serve/onnx/import/operators/operators.h"

namespace lode::internal::onnx_import {

// Along one axis. The padding may be negative.
struct Window {
  int axis;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  int64_t span() const { return (size - 1) * dilation + 1; }
  Size Count(const Size& length) const {
    return ((length + before + after - span()) / stride).Floor() + 1;
  }
  bool is_trivial() const { return size == 1 && stride == 1 && before == 0 && after == 0; }
};

// One for each axis of `x` from 2 on, as the node lists them.
std::vector<Window> ListedWindows(const Use& u, const Value& x, const Dims& sizes);
// The same with `auto_pad`. Padding that varies with the length is added to `x`, as `fill`.
std::vector<Window> WindowsOn(const Use& u, Value& x, const Dims& sizes, double fill);

}  // namespace lode::internal::onnx_import
