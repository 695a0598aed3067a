// Pooling over windows of the innermost sequences. There are as many windows as fit, as in PyTorch,
// so a sequence that is too short for one becomes empty. For whole sequences see `SequencePool`.
#pragma once

#include <cstdint>

#include "lode/ops/convolution.h"

namespace lode {

// Where the windows of a pooling lie. `Size` is an integer or a `Size2d`.
template <class Size>
struct PoolingOptions {
  // In place of a padding in time: a window ends at its row, so all its padding lies before.
  bool causal = false;
  // 0 is the size.
  Size stride = 0;
  // The distance between taps.
  Size dilation = 1;
  // On each side; at most half the size. It never wins a maximum, and counts as zeros in a mean.
  Size padding = 0;
};

// The maximum, or the mean, of each element of `x` [N, ...] over windows in time. The first of
// equals wins a maximum, and a NaN beats every number.
Tensor MaxPool1d(const Tensor& x, int64_t size, const PoolingOptions<int64_t>& options = {});
Tensor MeanPool1d(const Tensor& x, int64_t size, const PoolingOptions<int64_t>& options = {});

// The same for each channel of `x` [N, height, channels], over windows in time and height.
Tensor MaxPool2d(const Tensor& x, const Size2d& size, const PoolingOptions<Size2d>& options = {});
Tensor MeanPool2d(const Tensor& x, const Size2d& size, const PoolingOptions<Size2d>& options = {});

}  // namespace lode
