// The types of an op's results on symbols, some of whose sizes may be unknown.
#pragma once

#include <optional>
#include <string_view>

#include "lode/autograd/wrapping_tracer.h"
#include "lode/framework/op.h"

namespace lode::internal {

struct ResultTypes {
  SymbolTypes types;
  // Whether an unknown size met a number that it must equal; see `Rule::Same`.
  bool pins = false;
  // Whether the op does not declare the types, so that trials found them; see trials.h.
  bool tried = false;
};

// What the op's rule says, or the rules of the ops that it is composed of. No kernel runs. Gives
// nothing for an op that needs real sizes, lengths or values to tell, and throws if the op refuses
// the operands. These are constants, or the symbols of a model.
std::optional<ResultTypes> DeclaredTypes(const Op& op, absl::Span<const Tensor> operands);

// The same for `code`, which applies ops. Here step tensors count as batches of any rows.
std::optional<ResultTypes> FollowTypes(std::string_view who, TensorCode code,
                                       absl::Span<const Tensor> operands);

// Completes what `op.Infer` concluded of the operands in a step. Afterwards `verdict.outputs` has
// the types of an empty batch, for an op with `Expand` too, and 0 for each unknown size.
void CompleteInStep(const Op& op, absl::Span<const Tensor> operands, Verdict& verdict);

}  // namespace lode::internal
