#include "lode/graph/plan/plan.h"

#include <algorithm>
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

std::vector<int> Plan::StaticsInUse() const {
  std::vector<int> read = graph.outputs;
  for (const Graph::Memory& memory : graph.memories) read.push_back(memory.next);
  for (const Node& node : graph.nodes) {
    if (StageOf(node) > Stage::kStatic)
      read.insert(read.end(), node.inputs.begin(), node.inputs.end());
  }
  std::erase_if(read, [&](int v) { return stages[v] != Stage::kStatic; });
  std::ranges::sort(read);
  read.erase(std::unique(read.begin(), read.end()), read.end());
  return read;
}

}  // namespace lode::internal
