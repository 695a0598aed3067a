#include "lode/graph/plan/plan.h"

#include <utility>

namespace lode::internal {

Plan MakePlan(Graph graph) { return Fuse(Hoist(Prune(ReorderSums(std::move(graph))))); }

Plan AsWritten(Graph graph) {
  std::vector<Stage> stages = EarliestStages(graph);
  for (const Node& node : graph.nodes) {
    for (const int output : node.outputs) stages[output] = Stage::kLoop;
  }
  return {std::move(graph), std::move(stages)};
}

void Plan::Replay(Stage stage, Frame& frame) const {
  for (const Node& node : graph.nodes) {
    if (StageOf(node) == stage) internal::Replay(node, frame);
  }
}

}  // namespace lode::internal
