// The precision of a weight that is not a parameter.
#pragma once

#include "lode/framework/precision.h"
#include "lode/framework/tensor.h"

namespace lode {

// The same values, which products take as a weight of this precision. It is for a weight that is
// computed, such as one under a mask: a parameter, and its slices and transposes, have their own.
Tensor WithPrecision(const Tensor& weight, Precision precision);

namespace internal {

// A scalar that has whatever precision `weight` has when this runs, and takes no gradient.
Tensor PrecisionOf(const Tensor& weight);
// `WithPrecision`, in whatever precision `other` has when this runs.
Tensor WithPrecisionOf(const Tensor& weight, const Tensor& other);

}  // namespace internal
}  // namespace lode
