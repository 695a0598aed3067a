// The values of a step that are as large as a matrix memory.
#pragma once

#include <vector>

#include "lode/graph/graph.h"

namespace lode::internal {

// Whether a row of `value` is more than twice as large as one of `other`.
inline bool Dwarfs(const Graph& graph, int value, int other) {
  return graph.values[value].type.shape.cols() > 2 * graph.values[other].type.shape.cols();
}

// Whether a node's result dwarfs every operand that has rows, as an outer product does.
bool Widens(const Graph& graph, const Node& node);

// For each value, whether it is wide: it is about as large as a memory that it flows to or from,
// and that memory dwarfs what is written to it or read from it. Holding such a value for every
// token costs more than computing it again. The list is empty if no value is wide.
std::vector<bool> FindWide(const Graph& graph);

}  // namespace lode::internal
