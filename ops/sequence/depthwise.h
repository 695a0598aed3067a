// One step of a depthwise convolution, for a step function that keeps the window in a memory.
#pragma once

#include "lode/framework/tensor.h"

namespace lode::internal {

// The row [N, channels] that a depthwise `SequenceConv` gives, to the bit, for each of `windows`
// [N, size, channels]. It is row-wise.
Tensor ConvolveWindows(const Tensor& windows, const Tensor& weight, const Tensor& bias);

}  // namespace lode::internal
