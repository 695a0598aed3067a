// Softmax along an axis, or along sequences. Large values do not overflow.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// e^x over its sum along an axis; a negative one counts from the end. Keeps the shape and the LoD.
Tensor Softmax(const Tensor& x, int axis = -1);
// The logarithm of that, which stays exact where the softmax rounds to 0.
Tensor LogSoftmax(const Tensor& x, int axis = -1);

// The softmax over the rows of each innermost sequence, for each column on its own; and its
// logarithm.
Tensor SequenceSoftmax(const Tensor& x);
Tensor SequenceLogSoftmax(const Tensor& x);

}  // namespace lode
