// Comparing and choosing, element by element. All of these broadcast as arithmetic does and take
// any dtype, and a number takes the tensor's. Truth is an int64 that is not 0.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// 1 where the comparison holds, and 0 elsewhere. Only `NotEqual` holds for a NaN.
Tensor Equal(const Tensor& a, const Tensor& b);
Tensor NotEqual(const Tensor& a, const Tensor& b);
Tensor Less(const Tensor& a, const Tensor& b);
Tensor LessEqual(const Tensor& a, const Tensor& b);
Tensor Greater(const Tensor& a, const Tensor& b);
Tensor GreaterEqual(const Tensor& a, const Tensor& b);
Tensor Equal(const Tensor& a, double b);
Tensor NotEqual(const Tensor& a, double b);
Tensor Less(const Tensor& a, double b);
Tensor LessEqual(const Tensor& a, double b);
Tensor Greater(const Tensor& a, double b);
Tensor GreaterEqual(const Tensor& a, double b);

// `a` where `condition` is true, and `b` elsewhere. Only the chosen element gets the gradient, and
// a NaN in the other does no harm.
Tensor Where(const Tensor& condition, const Tensor& a, const Tensor& b);
Tensor Where(const Tensor& condition, const Tensor& a, double b);
Tensor Where(const Tensor& condition, double a, const Tensor& b);

// The larger, or smaller, of two. In a tie `a` alone gets the gradient. A NaN beats every number.
Tensor Maximum(const Tensor& a, const Tensor& b);
Tensor Minimum(const Tensor& a, const Tensor& b);
Tensor Maximum(const Tensor& a, double b);
Tensor Minimum(const Tensor& a, double b);

// `x` kept within [low, high]. The gradient passes inside that range, its ends included.
Tensor Clamp(const Tensor& x, double low, double high);

}  // namespace lode
