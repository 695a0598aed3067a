// The gradient of a function, as an op.
//
// Its value is reverse mode on a tape of its own. Both of its derivatives are gradients of the
// function's forward-mode slope, which are this op again, so there is no limit to the order.
#pragma once

#include <memory>

#include "lode/graph/grad/calls.h"

namespace lode::internal {

// Its operands are those of the function's `Calls`, and it gives a gradient for each variable.
struct GradOp {
  static constexpr OpTraits kTraits = {.name = "Grad"};
  std::shared_ptr<const Graph> function;
  int variables = 0;

  void Fields(FieldVisitor& visit);
  void Infer(Rule& rule) const;
  Tensors Expand(absl::Span<const Tensor> operands) const;
  Tensors Compose(absl::Span<const Tensor> operands) const;
  Tensors Dual(absl::Span<const Tensor> operands, Tensors& tangents) const;

  // Given the gradients `of_outputs`, undefined for zeros, those of the operands `wanted`.
  Tensors PullBack(absl::Span<const Tensor> operands, absl::Span<const Tensor> of_outputs,
                   absl::Span<const int> wanted) const;
};

// The gradients of the sum of all that `code` returns, which must be floats.
Tensors GradientsOf(TensorCode code, absl::Span<const Tensor> variables);

}  // namespace lode::internal
