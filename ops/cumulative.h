// Running sums. Each element of a result is the sum of those up to and including its own, added one
// at a time in order. They keep the shape and the LoD, and take int64 too.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// Along an axis; a negative one counts from the end. Axis 0 runs through all sequences.
Tensor CumulativeSum(const Tensor& x, int axis = -1);

// Down each column of each innermost sequence.
Tensor SequenceCumulativeSum(const Tensor& x);

}  // namespace lode
