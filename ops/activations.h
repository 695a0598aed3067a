// Elementwise functions of float tensors. Each keeps the shape and the LoD, and passes NaN on.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// The hyperbolic tangent.
Tensor Tanh(const Tensor& x);
// 1 / (1 + e^-x).
Tensor Sigmoid(const Tensor& x);
// max(x, 0), with slope 0 at 0.
Tensor Relu(const Tensor& x);

}  // namespace lode
