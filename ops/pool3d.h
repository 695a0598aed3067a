// Max pooling over volumes, and its inverse. An operand is [N, C, T, H, W] or [C, T, H, W]. Axis 0
// is left alone, so the LoD stays.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>

#include "lode/framework/tensor.h"

namespace lode {

// Sizes along time, height and width: three integers, or one for all three.
struct Size3d {
  // Not given.
  Size3d() = default;
  Size3d(std::integral auto all) : Size3d(all, all, all) {}
  Size3d(std::integral auto time, std::integral auto height, std::integral auto width)
      : sizes{static_cast<int64_t>(time), static_cast<int64_t>(height),
              static_cast<int64_t>(width)},
        given(true) {}

  std::array<int64_t, 3> sizes = {};
  bool given = false;
};

// The windows of a pooling.
struct MaxPool3dOptions {
  Size3d kernel = 2;
  // By default the kernel.
  Size3d stride = {};
  // Positions on both sides that never win; at most half the kernel.
  Size3d padding = 0;
  // The distance between a window's taps.
  Size3d dilation = 1;
  // Keeps a last window that runs over the end.
  bool ceil_mode = false;
};

// The result of `MaxPool3d`.
struct Pooled {
  Tensor values;
  // Int64: where each value was, counted flat within its channel's volume.
  Tensor indices;
};

// The maximum of each window. The first of equals wins, and a NaN beats every number.
Pooled MaxPool3d(const Tensor& volume, const MaxPool3dOptions& options = {});

// Volumes of `output_size` that are zero but for `values` at their `indices`. Of a repeated index
// the last wins, and alone gets the gradient. Throws with the first index outside the volume.
Tensor MaxUnpool3d(const Tensor& values, const Tensor& indices, const Size3d& output_size);

}  // namespace lode
