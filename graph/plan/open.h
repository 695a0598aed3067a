// The pass that replaces a model's calls by the kernels that they come down to.
#pragma once

#include <optional>
#include <vector>

#include "lode/graph/model.h"

namespace lode::internal {

// Opens each composed op that an input reaches, and notes on each node whether it is row-wise. A
// call that needs real lengths or the whole batch stays as it is, and is not row-wise. So does one
// that asks whether it is being trained, or reads a parameter, unless `training` is given.
// REQUIRES: the inputs have no unknown size but their rows.
Model Open(const Model& model, std::optional<bool> training);

// Whether the node's operands have no unknown size but their rows, and one of them has such rows.
bool TakesPlainRows(const Graph& graph, const Node& node);

// Some of a graph's `nodes` as a graph of their own, given its `UseCounts`. `call` gets the values
// that they read and those that others read of theirs. A source's index is its place among the
// former; it is an input if it has rows, and otherwise a static.
Graph Excerpt(const Graph& graph, absl::Span<const Node> nodes, const std::vector<int>& uses,
              Node& call);

}  // namespace lode::internal
