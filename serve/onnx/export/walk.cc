#include "lode/serve/onnx/export/walk.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "lode/graph/plan/open.h"
#include "lode/ops/matmul.h"
#include "lode/rnn/call/recurrence_op.h"

namespace lode::internal::onnx_export {
namespace {

// An op that has no writer of its own, as the ops that it is made of.
Names WriteParts(const Use& u) {
  constexpr std::string_view kAdvice = "; export a function that ends before it";
  u.Needs(u.node.op.def().compose != nullptr && TakesPlainRows(u.graph, u.node), kAdvice);
  Node call;
  const Model parts =
      Open({Excerpt(u.graph, {u.node}, u.graph.UseCounts(), call)}, /*training=*/false);
  const auto is_itself = [&](const Node& part) { return &part.op.def() == &u.node.op.def(); };
  u.Needs(std::ranges::none_of(parts.graph.nodes, is_itself), kAdvice);
  const auto source = [&](int v) -> Name {
    const Value& value = parts.graph.values[v];
    if (value.source == Value::kCaptured) return u.g.Constant(parts.constants[value.index]);
    if (value.source == Value::kParameter) return u.g.Constant(parts.parameters[value.index]);
    return u.in[std::ranges::find(u.node.inputs, call.inputs[value.index]) - u.node.inputs.begin()];
  };
  const Names written = Walk(u.g, parts.graph, source, &u).Of(parts.graph.outputs);
  Names results(u.node.outputs.size());
  for (size_t i = 0; i < written.size(); ++i)
    results[std::ranges::find(u.node.outputs, call.outputs[i]) - u.node.outputs.begin()] =
        written[i];
  return results;
}

// ONNX allows these in float64, but ONNX Runtime cannot run them so: it has no kernel, or
// fuses them with their neighbours into an operator that has none.
void RequireKernels(const Use& u, const Names& operators) {
  static const std::set<std::string_view> kOnlyFloat32 = {
      "Atan", "Conv", "ConvTranspose", "Cos", "Elu", "Erf", "LeakyRelu", "MatMul", "Softplus"};
  if (u.result().dtype != DType::kFloat64) return;
  for (const Name& name : operators)
    u.Needs(!kOnlyFloat32.contains(name),
            Text(" in float64, since ONNX Runtime would fail on its ", name));
}

// ONNX's random operators take no key, and its products are float32.
bool IsLeftOut(const Graph& graph, const Node& node) {
  return node.op.traits().tells_precision ||
         (node.op.traits().draws && !IsFloat(graph.values[node.outputs[0]].type.dtype));
}

std::vector<bool> FindMagnified(const Graph& graph, bool at_outputs) {
  static const std::set<std::string_view> kMagnifying = {"Divide", "Log",  "LogGamma",     "Pow",
                                                         "Rsqrt",  "Sqrt", "UnitNormalize"};
  std::vector<bool> magnified(graph.values.size());
  for (const int v : graph.outputs) magnified[v] = at_outputs;
  for (const Graph::Memory& memory : graph.memories) magnified[memory.next] = at_outputs;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const auto is_magnified = [&](int v) { return magnified[v]; };
    const auto magnifies = [](const Node& own) { return kMagnifying.contains(own.op.name()); };
    bool passes = magnifies(node) || (AsProduct(node.op) == nullptr &&
                                      std::ranges::any_of(node.outputs, is_magnified));
    for (const Body* body : BodiesOf(node.op))
      passes |= std::ranges::any_of(body->traced().nodes, magnifies);
    for (const int input : node.inputs) magnified[input] = magnified[input] || passes;
  }
  return magnified;
}

}  // namespace

Names WriteNode(const Use& u) {
  static const Writers kOfPairs = [] {
    Writers all = DenseWriters();
    all.merge(FunctionWriters());
    all.merge(PairWriters());
    return all;
  }();
  static const Writers kWriters = [] {
    Writers all = WindowWriters();
    all.merge(SequenceWriters());
    return all;
  }();
  for (const int v : u.node.outputs) {
    const int levels = u.graph.values[v].type.lod.levels();
    u.Needs(levels < (u.grid.empty() ? 2 : 3), " here, since it gives nested sequences");
  }
  if (const auto writer = kOfPairs.find(u.node.op.name()); writer != kOfPairs.end())
    return {writer->second(u)};
  u.Needs(u.grid.empty(), " on nested sequences");
  if (const auto* recurrence = u.node.op.As<RecurrenceOp>()) return WriteRecurrence(u, *recurrence);
  if (u.stream != nullptr && u.node.op.traits().of_planner) return WriteStateful(u);
  const auto writer = kWriters.find(u.node.op.name());
  return writer != kWriters.end() ? Names{writer->second(u)} : WriteParts(u);
}

Walk::Walk(const Builder& g, const Graph& graph, Source source, const Use* outer, Prepare prepare)
    : g_(g),
      graph_(graph),
      source_(std::move(source)),
      prepare_(std::move(prepare)),
      names_(graph.values.size()),
      grids_(graph.values.size()),
      magnified_(FindMagnified(graph, outer != nullptr && outer->magnified)) {}

Names Walk::Of(const std::vector<int>& values) {
  std::vector<bool> needed(names_.size());
  for (const int v : values) needed[v] = true;
  std::vector<const Node*> nodes;
  for (const Node& node : std::views::reverse(graph_.nodes)) {
    const auto is_missing = [&](int v) { return needed[v] && names_[v].empty(); };
    if (std::ranges::none_of(node.outputs, is_missing) || IsLeftOut(graph_, node)) continue;
    nodes.push_back(&node);
    for (const int input : node.inputs) needed[input] = true;
  }
  for (const Node* node : std::views::reverse(nodes)) Write(*node);
  Names names;
  for (const int v : values) names.push_back(NameOf(v));
  return names;
}

Name Walk::NameOf(int value) {
  if (names_[value].empty() && graph_.Maker(value) == nullptr) names_[value] = source_(value);
  return names_[value];
}

void Walk::Write(const Node& node) {
  Use use = {g_, graph_, node};
  for (const int input : node.inputs) {
    use.in.push_back(NameOf(input));
    use.grid = std::max(use.grid, grids_[input]);
  }
  use.magnified = std::ranges::any_of(node.outputs, [&](int v) { return magnified_[v]; });
  if (prepare_) prepare_(use);
  if (node.op.name().starts_with("SequenceOuter") && use.grid.empty())
    use.grid = g_("Concat", {g_.Size(use.in[0]), g_.Size(use.in[1])}, {{"axis", 0}});
  if (use.result().lod.levels() == 2) grids_[node.outputs[0]] = use.grid;
  const int first = g_.node_count();
  const Names results = WriteNode(use);
  if (BodiesOf(node.op).empty()) RequireKernels(use, g_.OperatorsFrom(first));
  for (size_t i = 0; i < results.size(); ++i) names_[node.outputs[i]] = results[i];
}

}  // namespace lode::internal::onnx_export
