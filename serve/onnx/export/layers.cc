#include "lode/serve/onnx/export/layers.h"

#include <algorithm>
#include <map>

#include "lode/graph/compiled.h"
#include "lode/nn/recurrent.h"
#include "lode/rnn/call/recurrence_op.h"

namespace lode::internal::onnx_export {
namespace {

// Pairs the values of a layer's own step with those of another.
class Likeness {
 public:
  Likeness(const Graph& own, const Graph& step, const std::vector<Stage>& stages)
      : own_(own), step_(step), stages_(stages) {}

  bool Holds(int mine, int theirs) {
    if (const auto [known, is_new] = partners_.emplace(mine, theirs); !is_new)
      return known->second == theirs;
    const Value& value = own_.values[mine];
    const Value& other = step_.values[theirs];
    if (value.source == Value::kInput)
      return stages_[theirs] == Stage::kBefore && other.type.shape.rank() == 2;
    if (value.source == Value::kCaptured)
      return stages_[theirs] == Stage::kConstant &&
             other.type.shape.rank() == value.type.shape.rank();
    if (value.source != other.source || value.type.shape != other.type.shape) return false;
    if (value.source == Value::kPrevious) return value.index == other.index;
    const Node& node = *own_.Maker(mine);
    const Node& twin = *step_.Maker(theirs);
    return &node.op.def() == &twin.op.def() && node.op.Save() == twin.op.Save() &&
           std::ranges::equal(node.inputs, twin.inputs, [&](int a, int b) { return Holds(a, b); });
  }

  const std::map<int, int>& partners() const { return partners_; }

 private:
  const Graph& own_;
  const Graph& step_;
  const std::vector<Stage>& stages_;
  std::map<int, int> partners_;
};

template <class Builtin>
std::optional<Layer> Matching(Layer layer, const Graph& step, const std::vector<Stage>& stages,
                              const RecurrentOptions& options) {
  const Parameters parameters;
  const Builtin builtin(parameters, 1, step.memories[0].type.shape[1], options);
  const Function function = Compile(
      parameters, [&](const Tensor& x) { return builtin(x).output; },
      Access::Zeros({{0, 1}, DType::kFloat32, EmptyLoD(1)}));
  const Model& model = Compiled::Of(function, "ONNX").inference->model();
  const Node& call = *model.graph.Maker(model.graph.outputs[0]);
  const Body& body = call.op.As<RecurrenceOp>()->body;
  const Graph& own = body.traced();
  Likeness likeness(own, step, stages);
  const auto alike = [&](const Graph::Memory& a, const Graph::Memory& b) {
    return likeness.Holds(a.next, b.next);
  };
  if (!std::ranges::equal(own.memories, step.memories, alike)) return std::nullopt;

  const std::vector<Parameter> all = parameters.All();
  layer.weights.resize(all.size());
  for (const auto& [mine, theirs] : likeness.partners()) {
    const Value& value = own.values[mine];
    if (value.source == Value::kInput) layer.input = theirs;
    if (value.source != Value::kCaptured) continue;
    const int operand = call.inputs[1 + body.argument_count() + value.index];
    const Parameter& parameter = model.parameters[model.graph.values[operand].index];
    layer.weights[std::ranges::find(all, parameter) - all.begin()] = theirs;
  }
  return layer;
}

}  // namespace

std::optional<Layer> LayerIn(const Graph& step, const std::vector<Stage>& stages) {
  if (step.memories.empty() || step.memories.size() > 2) return std::nullopt;
  const TensorType& type = step.memories[0].type;
  // A layer multiplies its memory by a weight, so one to compare with takes no more than that does.
  const auto is_its_weight = [&](const Value& value) {
    return value.source == Value::kCaptured && value.type.shape.rank() == 2 &&
           value.type.shape[1] == type.shape[1] && value.type.shape[0] >= type.shape[1];
  };
  if (type.dtype != DType::kFloat32 || type.shape.rank() != 2 || type.shape[1] == 0 ||
      std::ranges::none_of(step.values, is_its_weight)) {
    return std::nullopt;
  }
  std::optional<Layer> layer;
  for (const bool bias : {true, false}) {
    RecurrentOptions options = {.bias = bias};
    if (!layer && step.memories.size() == 2)
      layer = Matching<Lstm>({"LSTM", {0, 3, 1, 2}}, step, stages, options);
    if (step.memories.size() == 2) continue;
    if (!layer)
      layer =
          Matching<Gru>({"GRU", {1, 0, 2}, {{"linear_before_reset", 1}}}, step, stages, options);
    if (!layer) layer = Matching<Rnn>({"RNN", {0}}, step, stages, options);
    options.nonlinearity = Nonlinearity::kRelu;
    if (!layer)
      layer = Matching<Rnn>({"RNN", {0}, {{"activations", Names{"Relu"}}}}, step, stages, options);
  }
  return layer;
}

Names WriteLayer(const Builder& g, const Layer& layer, const Name& x, const Names& weights,
                 const Names& starts, int64_t hidden, bool reverse) {
  // A runtime folds this when it loads the file, and the parameters keep their names and shapes.
  const auto by_gate = [&](const Names& tensors) {
    Names parts;
    for (const Name& tensor : tensors) {
      for (const int64_t gate : layer.gates)
        parts.push_back(
            g.Slice(tensor, g.Vector({gate * hidden}), g.Vector({(gate + 1) * hidden})));
    }
    return g.Unsqueeze(g("Concat", parts, {{"axis", 0}}), 0);
  };
  Names operands = {x, by_gate({weights[0]}), by_gate({weights[1]}),
                    weights.size() > 2 ? by_gate({weights[2], weights[3]}) : "", ""};
  for (const Name& start : starts) operands.push_back(start.empty() ? "" : g.Unsqueeze(start, 0));
  while (operands.back().empty()) operands.pop_back();
  Attributes attributes = layer.attributes;
  attributes["hidden_size"] = hidden;
  if (reverse) attributes["direction"] = "reverse";
  Names results(1 + starts.size());
  for (Name& result : results) result = g.Fresh(layer.op);
  g.Node(layer.op, operands, results, attributes);
  Names names;
  for (size_t m = 0; m < starts.size(); ++m) names.push_back(g.Squeeze(results[1 + m], 0));
  names.push_back(g.Reshape(results[0], {-1, hidden}));
  return names;
}

}  // namespace lode::internal::onnx_export
