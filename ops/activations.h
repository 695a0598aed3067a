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
// x where it is positive, and `slope` times x elsewhere.
Tensor LeakyRelu(const Tensor& x, double slope = 0.01);
// x where it is positive, and `alpha` (e^x - 1) elsewhere.
Tensor Elu(const Tensor& x, double alpha = 1);
// x times the probability that a standard normal variable is below x.
Tensor Gelu(const Tensor& x);
// The approximation of that by a hyperbolic tangent, for models that were trained with it.
Tensor GeluTanh(const Tensor& x);
// x times its sigmoid.
Tensor Silu(const Tensor& x);
// ln(1 + e^x), without overflow.
Tensor Softplus(const Tensor& x);
// The logarithm of the sigmoid, without underflow.
Tensor LogSigmoid(const Tensor& x);

// e^x. In float32, results below 2e-38 are 0.
Tensor Exp(const Tensor& x);
// The natural logarithm: -infinity at 0, and NaN below.
Tensor Log(const Tensor& x);
// ln(1 + x) and e^x - 1, which keep their precision near 0.
Tensor Log1p(const Tensor& x);
Tensor Expm1(const Tensor& x);
// The square root, and 1 over it; NaN below 0.
Tensor Sqrt(const Tensor& x);
Tensor Rsqrt(const Tensor& x);
// The absolute value, with slope 0 at 0.
Tensor Abs(const Tensor& x);
// The sine and cosine of radians.
Tensor Sin(const Tensor& x);
Tensor Cos(const Tensor& x);
// The error function.
Tensor Erf(const Tensor& x);
// The logarithm of the absolute value of the gamma function.
Tensor LogGamma(const Tensor& x);

// The whole number below; the nearest, or in a tie the even one; and -1, 0 or 1. Their slope is 0,
// and they take int64 too.
Tensor Floor(const Tensor& x);
Tensor Round(const Tensor& x);
Tensor Sign(const Tensor& x);

namespace internal {

// The terms of `HuberLoss`, given the differences.
Tensor Huber(const Tensor& x, double delta);

}  // namespace internal
}  // namespace lode
