// Elementwise arithmetic.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// With NumPy's broadcasting. Dtypes must match, and so must LoDs where both have one; an axis 0
// that has sequences may neither move nor stretch. Int64 has all but division, and wraps around.
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);

// A number takes the tensor's dtype.
Tensor operator+(const Tensor& a, double b);
Tensor operator-(const Tensor& a, double b);
Tensor operator*(const Tensor& a, double b);
Tensor operator/(const Tensor& a, double b);
Tensor operator+(double a, const Tensor& b);
Tensor operator-(double a, const Tensor& b);
Tensor operator*(double a, const Tensor& b);
Tensor operator/(double a, const Tensor& b);

// Negates each element.
Tensor operator-(const Tensor& x);

namespace internal {

class Op;

// The op behind `a + b`, and whether `op` is that one.
Op AddOp();
bool IsAdd(const Op& op);

// `value` as a scalar of the dtype of `like`. Throws in the name of `who` if it does not fit.
Tensor ScalarLike(const Tensor& like, double value, std::string_view who);

}  // namespace internal
}  // namespace lode
