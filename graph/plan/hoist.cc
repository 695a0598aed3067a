#include <algorithm>
#include <ranges>

#include "lode/graph/plan/plan.h"
#include "lode/graph/plan/wide.h"

namespace lode::internal {
namespace {

Stage StageOfSource(const Value& value) {
  if (value.source == Value::kCaptured) return Stage::kConstant;
  if (value.source == Value::kStatic) return Stage::kStatic;
  return value.source == Value::kInput ? Stage::kBefore : Stage::kLoop;
}

// Outside the loop, a static sequence would have to be copied for every time step.
bool ReadsStaticSequence(const Graph& graph, const Node& node, const std::vector<Stage>& stages) {
  return std::ranges::any_of(node.inputs, [&](int input) {
    return stages[input] == Stage::kStatic && graph.values[input].ragged();
  });
}

std::vector<Stage> EarliestStages(const Graph& graph, const std::vector<bool>& wide) {
  std::vector<Stage> stages(graph.values.size());
  std::ranges::transform(graph.values, stages.begin(), StageOfSource);
  for (const Node& node : graph.nodes) {
    Stage stage = Stage::kConstant;
    for (const int input : node.inputs) stage = std::max(stage, stages[input]);
    if (stage == Stage::kBefore && ReadsStaticSequence(graph, node, stages)) stage = Stage::kLoop;
    if (!wide.empty() && wide[node.outputs[0]] && Widens(graph, node)) stage = Stage::kLoop;
    for (const int output : node.outputs) stages[output] = stage;
  }
  return stages;
}

}  // namespace

std::vector<Stage> EarliestStages(const Graph& graph) { return EarliestStages(graph, {}); }

Plan Hoist(Graph graph) {
  std::vector<bool> wide = FindWide(graph);
  std::vector<Stage> stages = EarliestStages(graph, wide);
  std::vector<uint8_t> read_in_loop(graph.values.size());
  std::vector<uint8_t> read_outside(graph.values.size());
  for (const Graph::Memory& memory : graph.memories) read_in_loop[memory.next] = 1;
  for (const int output : graph.outputs) read_outside[output] = 1;

  for (const Node& node : std::views::reverse(graph.nodes)) {
    const int first = node.outputs[0];
    Stage stage = stages[first];
    const bool needed =
        std::ranges::any_of(node.outputs, [&](int v) { return read_in_loop[v] != 0; });
    const bool narrows = !wide.empty() && std::ranges::any_of(node.inputs, [&](int input) {
      return wide[input] && Dwarfs(graph, input, first);
    });
    if (stage == Stage::kLoop && !needed && !narrows && !ReadsStaticSequence(graph, node, stages)) {
      stage = Stage::kAfter;
    }
    // A slice is a copy before the loop, and free inside it.
    if (stage == Stage::kBefore && node.rowwise && node.view_offset >= 0 &&
        read_outside[first] == 0) {
      stage = Stage::kLoop;
    }
    for (const int output : node.outputs) stages[output] = stage;
    for (const int input : node.inputs)
      (stage == Stage::kLoop ? read_in_loop : read_outside)[input] = 1;
  }
  return {std::move(graph), std::move(stages), std::move(wide)};
}

const Node* FindNotRowwise(const Plan& plan) {
  for (const Node& node : plan.graph.nodes) {
    if (plan.StageOf(node) > Stage::kStatic && !node.rowwise) return &node;
  }
  return nullptr;
}

void Unhoist(Plan& plan) {
  for (const Node& node : plan.graph.nodes) {
    if (plan.StageOf(node) <= Stage::kStatic) continue;
    for (const int output : node.outputs) plan.stages[output] = Stage::kLoop;
  }
}

}  // namespace lode::internal
