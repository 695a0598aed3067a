// Reordering axes. These take any dtype, and a negative axis counts from the end. The LoD stays if
// axis 0 does; otherwise a tensor with a LoD throws.
#pragma once

#include "absl/types/span.h"
#include "lode/framework/tensor.h"

namespace lode {

// Axis i of the result is axis `axes[i]` of `x`.
Tensor Permute(const Tensor& x, absl::Span<const int> axes);

// Swaps two axes, by default the last two.
Tensor Transpose(const Tensor& x, int first = -2, int second = -1);

}  // namespace lode
