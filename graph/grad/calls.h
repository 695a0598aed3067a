// Turns the function that is given to `Grad` into a graph.
#pragma once

#include "lode/autograd/recording.h"
#include "lode/autograd/wrapping_tracer.h"
#include "lode/graph/graph.h"

namespace lode::internal {

// The calls that a function makes on its variables, and on what comes of them.
struct Calls {
  Graph graph;       // A source's index is its place in `operands`.
  Tensors operands;  // The variables; then what it captured, step tensors first.
  // What the calls were tried on, and gave. They show types, and carry no outer derivative.
  Tensors variables;
  Tensors results;
};

// Calls `code` once. Unless `tape` is null, the trial is recorded on it.
Calls TraceCalls(TensorCode code, absl::Span<const Tensor> variables, Recording* tape = nullptr);

// Makes the calls of such a graph, which may be a file's, and returns its results.
Tensors MakeCalls(const Graph& graph, absl::Span<const Tensor> operands);

}  // namespace lode::internal
