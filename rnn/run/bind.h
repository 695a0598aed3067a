// Fits a traced step function's arguments to a real batch.
#pragma once

#include <vector>

#include "lode/graph/graph.h"

namespace lode::internal {

// A graph's tensors from outside, in the caller's order.
struct Bound {
  // The captured values and inputs as they were given, and the statics with one top-level item for
  // each sequence.
  Frame frame;
  // The memories' initial values, with no LoD.
  std::vector<Tensor> initial;
};

// `lod` ends at the level that the recurrence runs over. Throws if an argument does not fit it; an
// input may fit `other_input_lod` instead.
Bound Bind(const Graph& graph, absl::Span<const Tensor> arguments,
           absl::Span<const Tensor> captured, const LoD& lod, const LoD& other_input_lod = {});

// `initial` itself or, if it is a single row with no LoD, that row for each sequence at `level` of
// `like`, which may be a step tensor.
Tensor RowForEachSequence(const Tensor& initial, const Tensor& like, int level);

}  // namespace lode::internal
