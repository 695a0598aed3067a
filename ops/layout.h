// Joining, cutting and reshaping. These take any dtype, and a negative axis counts from the end.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>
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

// Every `step`th of the positions [begin, end) of an axis; negative ones count from its end. Axis 0
// drops the LoD.
Tensor Slice(const Tensor& x, int64_t begin, int64_t end, int axis = 1, int64_t step = 1);

// An axis back to front. That cannot be axis 0 if `x` has a LoD; see `SequenceReverse`.
Tensor Flip(const Tensor& x, int axis = -1);

// `parts` equal slices. Throws unless they divide the axis. Inside a recurrence they cost nothing.
std::vector<Tensor> Split(const Tensor& x, int64_t parts, int axis = 1);
// Slices of these sizes, which must add up to the axis. One number in braces is a count, as above.
std::vector<Tensor> Split(const Tensor& x, absl::Span<const int64_t> sizes, int axis = 1);

// The same elements in another shape, in which one size may be -1 for "the rest". The LoD stays if
// the rows do; otherwise a tensor with a LoD throws. Inside a step, axis 0 must be -1.
Tensor Reshape(const Tensor& x, const Shape& shape);

// `x` with a new axis of size 1, which is `axis` of the result, and `x` without such an axis. That
// cannot be axis 0 if `x` has a LoD or is a step tensor.
Tensor Unsqueeze(const Tensor& x, int axis);
Tensor Squeeze(const Tensor& x, int axis);

namespace internal {

class Op;

// `axis` of `x`, counted from the front. Throws in the name of `who` if there is none.
int AxisOf(const Tensor& x, int axis, std::string_view who);

// The op that repeats operand 1, a single row, once for each row of operand 0.
Op RepeatRowsOp();

Tensor ArangeOf(int64_t begin, int64_t end, int64_t step);
Tensor ArangeOf(double begin, double end, double step);

}  // namespace internal

// The vector `begin`, `begin + step`, ... that stops short of `end`. It is int64, or float32 if one
// of the three is not an integer. For the positions in sequences see `SequencePositions`.
template <class Begin, class End, class Hop = int>
Tensor Arange(Begin begin, End end, Hop step = 1) {
  using Number =
      std::conditional_t<std::is_integral_v<std::common_type_t<Begin, End, Hop>>, int64_t, double>;
  return internal::ArangeOf(static_cast<Number>(begin), static_cast<Number>(end),
                            static_cast<Number>(step));
}
template <class End>
Tensor Arange(End end) {
  return Arange(0, end);
}

}  // namespace lode
