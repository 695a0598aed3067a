// Elementwise arithmetic.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// With NumPy's broadcasting. Dtypes must match, and so must LoDs where both have one; an axis 0
// that has sequences may neither move nor stretch. Int64 wraps around. Its division
// rounds towards zero, as in C++, and throws for a divisor of zero.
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

// The remainder of that division, for int64. It has the sign of `a`.
Tensor operator%(const Tensor& a, const Tensor& b);
Tensor operator%(const Tensor& a, double b);

// The angle of the point (x, y), from -π to π, for floats. It broadcasts.
Tensor Atan2(const Tensor& y, const Tensor& x);

// `base` to the power `exponent`, for floats, as `std::pow` has it. It broadcasts.
Tensor Pow(const Tensor& base, const Tensor& exponent);
Tensor Pow(const Tensor& base, double exponent);

// The factors of `AddProduct`.
struct AddProductOptions {
  double alpha = 1;
  // If it is 0, `c` is never read and gets a zero gradient.
  double beta = 1;
};

// beta * c + alpha * a * b, element by element, for floats. All three broadcast, so any of them may
// be a scalar.
Tensor AddProduct(const Tensor& c, const Tensor& a, const Tensor& b,
                  const AddProductOptions& options = {});

namespace internal {

class Op;

// The op behind `a + b`.
Op AddOp();

// `value` as a scalar of the dtype of `like`. Throws in the name of `who` if it does not fit.
Tensor ScalarLike(const Tensor& like, double value, std::string_view who);

}  // namespace internal
}  // namespace lode
