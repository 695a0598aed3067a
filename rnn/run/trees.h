// Both executors, over a forest.
#pragma once

#include <memory>
#include <vector>

#include "lode/graph/plan/executable.h"
#include "lode/rnn/forest.h"
#include "lode/rnn/step.h"

namespace lode::internal {

// A node function, and its tensors from outside in the caller's order.
struct NodeFunction {
  std::shared_ptr<const Executable> executable;
  Executor executor;
  Frame frame;
};

// Runs one function on all the nodes, or one on the leaves and a second on the others.
RnnResult RunTrees(const Forest& forest, std::vector<NodeFunction> functions);

}  // namespace lode::internal
