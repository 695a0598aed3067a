// The lengths within a step, where they follow from the shapes of rows.
#pragma once

#include <vector>

#include "lode/graph/graph.h"

namespace lode::internal {

// By value: its type if one sequence is alive, and each source has one row. Each op's rule decides.
// One that has no kernels, or refuses so few rows, is taken to keep its operands' lengths.
std::vector<TensorType> TypesForOneRow(const Graph& step);

}  // namespace lode::internal
