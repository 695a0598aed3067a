// Conversion between dtypes.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// The same shape and LoD in another dtype. The gradient passes between float types. A float becomes
// an int64 by dropping its fraction; NaN and values out of range throw.
Tensor Cast(const Tensor& x, DType dtype);

}  // namespace lode
