// All the pairs of rows within sequences, with no padding.
//
// For each row of an innermost sequence of `a` there is a new sequence, with a row for each row of
// the same sequence of `b`. So the result has the LoD of `a`, and one level more.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// The sums of the two rows, which have one shape.
Tensor SequenceOuterAdd(const Tensor& a, const Tensor& b);

// The dot products of the rows of `a` [Na, D] and `b` [Nb, D], as a vector [pairs].
Tensor SequenceOuterDot(const Tensor& a, const Tensor& b);

}  // namespace lode
