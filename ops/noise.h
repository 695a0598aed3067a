// Random tensors, for variational and sampling models.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// Draws from the standard normal distribution, and from the uniform one on [0, 1). The result has
// the shape, the dtype and the LoD of `like`, which is float32 or float64, and takes no gradient.
//
// The draws follow from this thread's `RandomState`, with a tape or without. They are fresh for
// each call, of a compiled function too, and for each row and each time step of a step tensor, a
// stream or a decoder.
Tensor RandomNormal(const Tensor& like);
Tensor RandomUniform(const Tensor& like);

}  // namespace lode
