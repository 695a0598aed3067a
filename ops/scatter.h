// Putting rows at indices. These take any dtype, and keep the shape and LoD of `original`.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// `original` with row `index[i]` replaced by row i of `rows`, of which there may be no more than it
// has. Of a repeated index the last wins, and alone gets the gradient. Throws with the first index
// that is out of range.
Tensor IndexCopy(const Tensor& original, const Tensor& index, const Tensor& rows);

// `original` with row i of `rows` added to row `index[i]`. Repeats add up.
Tensor IndexAdd(const Tensor& original, const Tensor& index, const Tensor& rows);

}  // namespace lode
