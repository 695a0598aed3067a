// Reverse mode as nodes of a step, so that a gradient there is planned like any other ops.
#pragma once

#include "absl/functional/function_ref.h"
#include "lode/graph/graph.h"

namespace lode::internal {

// The gradients of the sum of `results` by `variables`, all tensors of one step, given the `calls`
// that lie between them and the tensor for each value. They are made by row-wise ops that run the
// calls' gradient kernels as a tape would. Those ops can be planned and trained through, but not
// saved. Empty if some call is not row-wise.
Tensors RowwiseGradients(absl::Span<const Node> calls, absl::FunctionRef<Tensor(int)> tensor_of,
                         absl::Span<const Tensor> variables, absl::Span<const Tensor> results);

}  // namespace lode::internal
