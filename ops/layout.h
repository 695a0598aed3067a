// Joining, cutting and reshaping. These take any dtype, and a negative axis counts from the end.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "lode/framework/tensor.h"

namespace lode {

// Joins tensors whose other sizes agree. Along axis 0 their sequences follow one another, so all
// must be equally deep; along another axis their LoDs must agree. Inside a step, a captured tensor
// of one row is repeated for every live sequence.
Tensor Concat(absl::Span<const Tensor> parts, int axis = 1);

// Joins tensors of one shape along a new axis, which is `axis` of the result. Their LoDs must
// agree, and there must be none if the new axis is 0.
Tensor Stack(absl::Span<const Tensor> parts, int axis = 1);

// The positions [begin, end) of an axis; negative ones count from its end. Axis 0 drops the LoD.
Tensor Slice(const Tensor& x, int64_t begin, int64_t end, int axis = 1);

// `parts` equal slices. Throws unless they divide the axis. Inside a recurrence they cost nothing.
std::vector<Tensor> Split(const Tensor& x, int64_t parts, int axis = 1);

// The same elements in another shape, in which one size may be -1 for "the rest". The LoD stays if
// the rows do; otherwise a tensor with a LoD throws. Inside a step, axis 0 must be -1.
Tensor Reshape(const Tensor& x, const Shape& shape);

namespace internal {

class Op;

// Whether `op` is `Concat`.
bool IsConcat(const Op& op);

}  // namespace internal
}  // namespace lode
