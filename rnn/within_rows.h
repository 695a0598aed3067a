// Sequence ops within each row.
#pragma once

#include <functional>

#include "lode/framework/tensor.h"

namespace lode {

// Gives `function` each row [height, ...] of `x` as a sequence of its own. It returns a sequence
// for each, which becomes a row [height, ...] again; or a row for each, as a pooling does. The
// result has the LoD of `x`. The whole is row-wise, so even a reversed recurrence in it streams.
//
// `function` is traced, as a step function is: it must be pure, cannot read values or lengths, and
// may capture weights. Only windows, such as a convolution's, may change the height.
Tensor WithinRows(const Tensor& x, const std::function<Tensor(const Tensor&)>& function);

}  // namespace lode
