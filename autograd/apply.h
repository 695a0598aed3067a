// Running an op.
#pragma once

#include <utility>
#include <vector>

#include "lode/framework/op.h"

namespace lode {
namespace internal {

// Checks the inputs, runs the forward kernel and records the op, or hands it to the tracer if an
// input is a symbol. Returns every output, the saved ones too.
Tensors Run(Op op, absl::Span<const Tensor> inputs);

// The same for an op of a kept graph, whose operands may have other shapes than it was made for.
Tensors Rerun(const Op& op, absl::Span<const Tensor> inputs);

}  // namespace internal

// Runs an op, defined as lode/framework/op.h describes, and returns its first output. It works on a
// tape and in a step function as a built-in op does.
template <class Definition>
Tensor Apply(Definition op, absl::Span<const Tensor> inputs) {
  return std::move(internal::Run(internal::Op::Of(std::move(op)), inputs).front());
}

// The same, returning all its outputs.
template <class Definition>
std::vector<Tensor> ApplyAll(Definition op, absl::Span<const Tensor> inputs) {
  internal::Tensors outputs = internal::Run(internal::Op::Of(std::move(op)), inputs);
  return {std::make_move_iterator(outputs.begin()), std::make_move_iterator(outputs.end())};
}

}  // namespace lode
