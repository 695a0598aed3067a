#include <array>
#include <string>

#include "lode/ops/matmul.h"
#include "lode/rnn/plan.h"

namespace lode::internal {
namespace {

// By `Value::Source`, and by `Stage`.
constexpr std::array kSources = {"captured", "Input", "Static", "previous", "child", "children"};
constexpr std::array kStages = {"once", "once for each sequence", "before the loop", "in the loop",
                                "after the loop"};
constexpr std::array kRows = {"", "sequences", "tokens", "live", "tokens"};

std::string HowItRuns(const Plan& plan, const Node& node) {
  if (!node.rowwise) return ", through its own kernels";
  if (node.view_offset >= 0) return ", a view";
  std::string how = AsProduct(node.op) != nullptr ? ", packed weights" : ", fused";
  for (const int input : node.inputs) {
    const bool weights =
        plan.stages[input] == Stage::kConstant && plan.graph.values[input].type.shape.rank() > 0;
    if (weights && node.op.def().differentiable()) return how + ", gradient deferred";
  }
  return how;
}

}  // namespace

Diagram Draw(const Plan& plan) {
  const Graph& graph = plan.graph;
  const auto describe = [&](int value) {
    return Describe(graph.values[value].type, kRows[static_cast<int>(plan.stages[value])]);
  };
  Diagram diagram = {{{"given"}}};
  const std::vector<int> uses = graph.UseCounts();
  for (int v = 0; v < graph.value_count(); ++v) {
    const Value& value = graph.values[v];
    if (value.source == Value::kComputed || uses[v] == 0) continue;
    std::string label = kSources[value.source];
    if (value.source == Value::kChild) label += Text(' ', value.child);
    if (value.reads_memory()) label += Text(" of memory ", value.index);
    diagram.sections[0].lines.push_back({label, {}, {v}, describe(v)});
  }
  for (const char* title : kStages) diagram.sections.push_back({title});
  for (const Node& node : graph.nodes) {
    const Stage stage = plan.StageOf(node);
    diagram.sections[1 + static_cast<int>(stage)].lines.push_back(
        {std::string(node.op.name()),
         {node.inputs.begin(), node.inputs.end()},
         {node.outputs.begin(), node.outputs.begin() + node.results},
         describe(node.outputs[0]) + (stage == Stage::kLoop ? HowItRuns(plan, node) : "")});
  }
  std::vector<Diagram::Line>& results =
      diagram.sections.emplace_back(Diagram::Section{"results"}).lines;
  for (size_t i = 0; i < graph.memories.size(); ++i) {
    results.push_back({"Update", {graph.memories[i].next}, {}, Text("memory ", i)});
  }
  for (const int output : graph.outputs) results.push_back({"Output", {output}});
  return diagram;
}

}  // namespace lode::internal
