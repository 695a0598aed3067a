#include "lode/graph/plan/open.h"

#include <algorithm>
#include <map>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/autograd/recording.h"
#include "lode/graph/grad/grad_op.h"
#include "lode/graph/kernel_tracer.h"

namespace lode::internal {
namespace {

constexpr std::string_view kOpen = "Open";

bool HasOpenRows(const TensorType& type) { return type.shape.rank() > 0 && type.shape[0] == 0; }

// By value: whether it depends on an input that has no axes, and so no rows.
std::vector<bool> FromScalarInputs(const Graph& graph) {
  std::vector<bool> reached(graph.values.size());
  for (int v = 0; v < graph.value_count(); ++v)
    reached[v] = graph.values[v].source == Value::kInput && graph.values[v].type.shape.rank() == 0;
  for (const Node& node : graph.nodes) {
    const bool own = std::ranges::any_of(node.inputs, [&](int input) { return reached[input]; });
    for (const int output : node.outputs) reached[output] = own;
  }
  return reached;
}

class Opener final : public KernelTracer {
 public:
  Opener(const Model& model, std::optional<bool> training)
      : KernelTracer(kKernels), parameters_(model.parameters), training_(training) {}

  Model Run(const Model& model) && {
    const Graph& calls = model.graph;
    Frame frame(calls.values.size());
    for (int v = 0; v < calls.value_count(); ++v) {
      const Value& value = calls.values[v];
      if (value.source == Value::kComputed) continue;
      frame[v] = value.source == Value::kCaptured ? model.constants[value.index] : AddSource(value);
    }
    const std::vector<bool> of_scalars = FromScalarInputs(calls);
    for (const Node& call : calls.nodes) {
      if (!TryToOpen(call, of_scalars[call.outputs[0]], frame)) Keep(calls, call, frame);
    }
    Graph& graph = trace_.graph;
    graph.memories = calls.memories;
    for (Graph::Memory& memory : graph.memories) memory.next = OperandOf(frame[memory.next]);
    for (const int output : calls.outputs) graph.outputs.push_back(OperandOf(frame[output]));
    return {Prune(std::move(graph)), std::move(trace_.captured), std::move(parameters_)};
  }

  Tensors Trace(const Op& op, absl::Span<const Tensor> inputs) override {
    if (!op.traits().draws) return KernelTracer::Trace(op, inputs);
    RequireMode();
    const Tensors drawn = KernelTracer::Trace(op, inputs);
    trace_.graph.nodes.back().rowwise = false;
    return drawn;
  }
  Tensor Keys(const Origin& /*symbol*/, bool /*per_sequence*/) override { return {}; }
  bool Training() override {
    RequireMode();
    return training_ == true;
  }
  void Assign(const Parameter& parameter, const Tensor& /*value*/) override {
    Fail(kOpen, parameter.name(), " gets a new value");
  }

 private:
  void RequireMode() const { Require(training_.has_value(), kOpen, "it depends on the call"); }

  Tensor Read(const Parameter& parameter, Tensor /*outside*/) override {
    RequireMode();
    parameters_.push_back(parameter);
    const int index = static_cast<int>(parameters_.size()) - 1;
    return AddSource({{parameter.shape(), parameter.dtype()}, Value::kParameter, index});
  }
  void MeetSnapshot(const Origin& /*origin*/, std::string_view who) const override {
    Fail(who, "the op holds a parameter's snapshot");
  }

  Tensor AddSource(const Value& source) {
    const int v = trace_.graph.AddValue(source);
    if (source.source != Value::kInput || source.type.shape.rank() == 0) shared_.insert(v);
    return SymbolOf(v);
  }

  bool TryToOpen(const Node& call, bool of_scalars, Frame& frame) {
    const auto has_rows = [&](int v) { return Access::IsSymbol(frame[v]); };
    const bool expands = call.op.def().expand != nullptr && call.op.As<GradOp>() == nullptr;
    if (expands || (!of_scalars && std::ranges::none_of(call.inputs, has_rows))) return false;
    const size_t nodes = trace_.graph.nodes.size();
    const size_t spellings = trace_.spellings.size();
    try {
      Rerun(call, frame);
      return true;
    } catch (const Error&) {
      trace_.graph.nodes.resize(nodes);
      trace_.spellings.resize(spellings);
      return false;
    }
  }

  void Keep(const Graph& calls, const Node& call, Frame& frame) {
    Tensors inputs;
    for (const int input : call.inputs) inputs.push_back(frame[input]);
    std::vector<TensorType> types(call.outputs.size());
    std::ranges::transform(call.outputs, types.begin(),
                           [&](int v) { return calls.values[v].type; });
    const Tensors outputs = Append(
        {.op = call.op, .rowwise = false, .results = call.results, .tried_sizes = call.tried_sizes},
        inputs, types);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const int v = OperandOf(outputs[i]);
      if (!HasOpenRows(types[i])) shared_.insert(v);  // A sum of the rows, say.
      frame[call.outputs[i]] = SymbolOf(v);
    }
  }

  std::vector<Parameter> parameters_;
  const std::optional<bool> training_;
};

}  // namespace

Model Open(const Model& model, std::optional<bool> training) {
  const Tracer::Hide hide;
  const RecordOn pause(nullptr);
  return Opener(model, training).Run(model);
}

bool TakesPlainRows(const Graph& graph, const Node& node) {
  const auto has_rows = [&](int v) { return HasOpenRows(graph.values[v].type); };
  const auto is_plain = [&](int v) { return graph.values[v].type.shape.cols() > 0; };
  return std::ranges::any_of(node.inputs, has_rows) && std::ranges::all_of(node.inputs, is_plain);
}

Graph Excerpt(const Graph& graph, absl::Span<const Node> nodes, const std::vector<int>& uses,
              Node& call) {
  Graph part;
  std::map<int, int> renamed;
  for (Node node : nodes) {
    for (int& input : node.inputs) {
      const auto [known, is_new] = renamed.try_emplace(input, part.value_count());
      if (is_new) {
        const TensorType& type = graph.values[input].type;
        part.AddValue({type, HasOpenRows(type) ? Value::kInput : Value::kStatic,
                       static_cast<int>(call.inputs.size())});
        call.inputs.push_back(input);
      }
      input = known->second;
    }
    for (int& output : node.outputs) {
      const int own = part.AddValue({graph.values[output].type});
      output = renamed[output] = own;
    }
    part.nodes.push_back(std::move(node));
  }
  part.Renumber();
  const std::vector<int> own_uses = part.UseCounts();
  for (const auto& [outer, inner] : renamed) {
    if (part.Maker(inner) == nullptr || uses[outer] == own_uses[inner]) continue;
    call.outputs.push_back(outer);
    part.outputs.push_back(inner);
  }
  return part;
}

}  // namespace lode::internal
