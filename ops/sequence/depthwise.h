// Convolution with many narrow groups, which a kernel of its own takes side by side.
#pragma once

#include "lode/framework/tensor.h"
#include "lode/ops/convolution.h"

namespace lode::internal {

// `SequenceConv`, for operands that fit each other.
Tensor ConvolveAcrossGroups(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const WindowOptions& options);

// The row [N, channels] that a depthwise `SequenceConv` gives, to the bit, for each of `windows`
// [N, size, channels]. It is row-wise.
Tensor ConvolveWindows(const Tensor& windows, const Tensor& weight, const Tensor& bias);

}  // namespace lode::internal
