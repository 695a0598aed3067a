#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/str_join.h"
#include "lode/graph/plan/routine.h"
#include "lode/ops/matmul.h"

namespace lode::internal {
namespace {

// By `Value::Kind`, and by `Stage`.
constexpr std::array kSources = {"captured", "Input", "Static", "previous", "child", "children"};
constexpr std::array kStages = {"once", "once for each sequence", "before the loop", "in the loop",
                                "after the loop"};
constexpr std::array kRows = {"", "sequences", "tokens", "live", "tokens"};

// How each node of the loop runs, as the program has it if everything takes a gradient.
std::string HowItRuns(const Program& program, const Node& node) {
  const Program::Entry& entry = program.entries[node.outputs[0]];
  if (!node.rowwise) return ", through its own kernels";
  if (entry.is_view) return ", a view";
  const bool packed =
      PackedWeights(node.op, *program.entries[node.inputs[0]].value.type, *entry.value.type) > 0;
  std::string how = packed ? ", packed weights" : ", on the tile";
  if (node.fused.size() > 1)
    how = ", fused from " + absl::StrJoin(node.fused, ", ", absl::StreamFormatter());
  const auto makes_it = [&](const Instruction& instruction) {
    return program.replay.RefsOf(instruction).back().slab == entry.value.slab &&
           instruction.code != Instruction::kCopy;
  };
  if (std::ranges::any_of(program.replay.instructions, makes_it)) how += "; replayed";
  return how + (entry.defers ? ", gradient deferred" : "");
}

}  // namespace

Diagram Draw(const Plan& plan, bool planned) {
  const Graph& graph = plan.graph;
  const auto describe = [&](int value) {
    return Describe(graph.values[value].type, kRows[static_cast<int>(plan.stages[value])]);
  };
  const Program program = CompileForTraining(plan);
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
        {std::string(node.fused.size() == 1 ? node.fused[0] : node.op.name()),
         {node.inputs.begin(), node.inputs.end()},
         {node.outputs.begin(), node.outputs.begin() + node.results},
         describe(node.outputs[0]) +
             (stage == Stage::kLoop && planned ? HowItRuns(program, node) : "")});
  }
  std::vector<Diagram::Line>& results =
      diagram.sections.emplace_back(Diagram::Section{"results"}).lines;
  for (size_t i = 0; i < graph.memories.size(); ++i) {
    results.push_back({"Update", {graph.memories[i].next}, {}, Text("memory ", i)});
  }
  for (const int output : graph.outputs) results.push_back({"Output", {output}});
  if (planned)
    diagram.sections.push_back({"kept for the backward pass",
                                {{Text(KeptBytes(plan, program), " bytes for each token")}}});
  return diagram;
}

}  // namespace lode::internal
