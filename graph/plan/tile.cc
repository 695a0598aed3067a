#include <algorithm>

#include "lode/graph/plan/plan.h"
#include "lode/ops/matmul.h"

namespace lode::internal {
namespace {

// Few ops have little to hand one another.
bool GainsFromTiles(const Plan& plan, Stage stage) {
  const Graph& graph = plan.graph;
  constexpr int kFewestKernels = 4;
  int kernels = 0;
  int64_t weights = 0;
  for (const Node& node : graph.nodes) {
    if (plan.StageOf(node) != stage) continue;
    if (!node.rowwise) return false;
    kernels += node.view_offset < 0 ? 1 : 0;
    weights += PackedWeights(node.op, graph.values[node.inputs[0]].type,
                             graph.values[node.outputs[0]].type);
  }
  return kernels >= kFewestKernels && weights <= kMostTiledWeights;
}

}  // namespace

std::optional<Plan> Tile(const Plan& plan, Stage stage) {
  return GainsFromTiles(plan, stage) ? std::optional(AsRegion(plan, stage)) : std::nullopt;
}

Plan AsRegion(const Plan& plan, Stage stage) {
  Plan tiled = {.is_region = true};
  Graph& graph = tiled.graph;
  const auto in_stage = [&](const Node& node) { return plan.StageOf(node) == stage; };
  std::ranges::copy_if(plan.graph.nodes, std::back_inserter(graph.nodes), in_stage);
  graph.values = plan.graph.values;
  tiled.stages.assign(graph.values.size(), Stage::kBefore);
  for (int v = 0; v < graph.value_count(); ++v) {
    if (plan.stages[v] == Stage::kConstant) {
      tiled.stages[v] = Stage::kConstant;
    } else {
      graph.values[v].source = Value::kInput;
    }
  }
  std::vector<int> uses = plan.graph.UseCounts();
  for (const Node& node : graph.nodes) {
    for (const int input : node.inputs) --uses[input];
  }
  for (const Node& node : graph.nodes) {
    for (const int output : node.outputs) {
      graph.values[output].source = Value::kComputed;
      tiled.stages[output] = Stage::kLoop;
      if (uses[output] > 0) graph.outputs.push_back(output);
    }
  }
  graph.Renumber();
  return tiled;
}

}  // namespace lode::internal
