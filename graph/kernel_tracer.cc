#include "lode/graph/kernel_tracer.h"

#include <algorithm>
#include <utility>

#include "lode/autograd/result_types.h"
#include "lode/framework/allowance.h"
#include "lode/graph/grad/grad_op.h"
#include "lode/graph/grad/pullback.h"
#include "lode/ops/layout.h"

namespace lode::internal {
namespace {

constexpr std::string_view kAxisZero =
    "axis 0 of a step tensor is the live sequences, and cannot be reduced, indexed or moved; work "
    "along a later axis, use a sequence op on step.StaticSequence, or pass the value to "
    "step.Output and do it after the recurrence";

}  // namespace

std::vector<Node> Trace::Calls(size_t first) const {
  std::vector<Node> calls;
  const auto copy_until = [&](size_t last) {
    calls.insert(calls.end(), graph.nodes.data() + first, graph.nodes.data() + last);
  };
  for (const Spelling& spelling : spellings) {
    if (spelling.first < first) continue;
    copy_until(spelling.first);
    calls.push_back(spelling.call);
    first = spelling.last;
  }
  copy_until(graph.nodes.size());
  return calls;
}

Tensor KernelTracer::SymbolOf(int value) const {
  const Origin::Kind kind = shared_.contains(value) ? Origin::kTraced : Origin::kSymbol;
  const TensorType& type = trace_.graph.values[value].type;
  const uint16_t open_axes = met_unknown_ ? EmptyAxes(type.shape) : 0;
  return Access::Hollow(type, {id(), value, kind, /*open_lod=*/false, open_axes});
}

void KernelTracer::Infer(const Op& op, absl::Span<const Tensor> inputs, Verdict& verdict) const {
  const auto misused = [&] {
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (Access::IsSymbol(inputs[i]) && !verdict.lined_up.Has(i)) return true;
    }
    return false;
  };
  try {
    op.Infer(inputs, verdict);
  } catch (const Error& error) {
    throw Error(Text(
        error.what(), " (",
        misused() ? kAxisZero : "axis 0 of a step tensor, the live sequences, shows as 0", ")"));
  }
  Require(!misused(), op.name(), kAxisZero);
  CompleteInStep(op, inputs, verdict);
}

int KernelTracer::OperandOf(const Tensor& input) {
  if (Owns(input)) return Access::OriginOf(input).slot;
  met_unknown_ |= Access::OriginOf(input).open_axes != 0;
  trace_.captured.push_back(input);
  const int place = static_cast<int>(trace_.captured.size()) - 1;
  return trace_.graph.AddValue({Access::Type(input), Value::kCaptured, place});
}

// Adds the row-wise nodes for a call of `Grad`, and returns its outputs. If its function is not
// row-wise, it adds none and returns none.
Tensors KernelTracer::SpellOut(const Op& op, absl::Span<const Tensor> inputs) {
  const GradOp& grad = *op.As<GradOp>();
  Verdict verdict;
  op.Infer(inputs, verdict);
  // Made again here, `WithGradient` would find nothing that takes a derivative, and drop its own.
  const auto opaque = [](const Node& call) {
    const OpDef& def = call.op.def();
    return def.expand != nullptr && def.dual == nullptr && !def.traits.linear;
  };
  if (std::ranges::any_of(grad.function->nodes, opaque)) return {};

  Graph& graph = trace_.graph;
  const size_t first = graph.nodes.size();
  const size_t earlier = trace_.spellings.size();
  // A view of each variable keeps it apart from the same tensor captured.
  Tensors operands(inputs.begin(), inputs.end());
  const absl::Span<Tensor> variables(operands.data(), grad.variables);
  for (Tensor& variable : variables) variable = Reshape(variable, ShapeOf(variable).With(0, -1));
  const Tensors results = MakeCalls(*grad.function, operands);
  const auto tensor_of = [&](int v) {
    const Value& value = graph.values[v];
    return value.source == Value::kCaptured ? trace_.captured[value.index] : SymbolOf(v);
  };
  Tensors gradients = RowwiseGradients(trace_.Calls(first), tensor_of, variables, results);
  trace_.spellings.resize(earlier);
  if (gradients.empty()) {
    graph.nodes.resize(first);
    return {};
  }
  Node call = {.op = op, .results = grad.variables};
  for (const Tensor& input : inputs) call.inputs.push_back(OperandOf(input));
  for (const Tensor& gradient : gradients) call.outputs.push_back(OperandOf(gradient));
  trace_.spellings.push_back({std::move(call), first, graph.nodes.size()});
  return gradients;
}

Tensors KernelTracer::Append(Node node, absl::Span<const Tensor> inputs,
                             absl::Span<const TensorType> outputs) {
  Graph& graph = trace_.graph;
  for (const Tensor& input : inputs) node.inputs.push_back(OperandOf(input));
  const bool has_rows = std::ranges::any_of(inputs, Access::IsSymbol);
  Tensors symbols;
  for (const TensorType& type : outputs) {
    SpendOnValue(/*graphs=*/2);  // This one and its plan.
    const int v = graph.AddValue({type, Value::kComputed, static_cast<int>(graph.nodes.size())});
    if (!has_rows) shared_.insert(v);
    node.outputs.push_back(v);
    symbols.push_back(SymbolOf(v));
  }
  graph.nodes.push_back(std::move(node));
  return symbols;
}

Tensors KernelTracer::Trace(const Op& op, absl::Span<const Tensor> inputs) {
  const bool has_rows = std::ranges::any_of(inputs, Access::IsSymbol);
  if (has_rows && op.As<GradOp>() != nullptr) {
    if (Tensors gradients = SpellOut(op, inputs); !gradients.empty()) return gradients;
  }
  Verdict verdict;
  Infer(op, inputs, verdict);
  for (const TensorType& type : verdict.outputs) {
    Require(!has_rows || (type.shape.rank() > 0 && type.shape[0] == 0), op.name(), kAxisZero);
  }
  // In a step, the rows of a value that has sequences are not the live sequences.
  const auto is_ragged = [&](const Tensor& x) { return Owns(x) && LoDOf(x).levels() > 0; };
  const bool ragged = kind() == kStep && std::ranges::any_of(inputs, is_ragged);
  return Append(
      {.op = op,
       .rowwise = verdict.kind == Verdict::kRowwise && op.def().expand == nullptr && !ragged,
       .lined_up = verdict.lined_up,
       .dtype = verdict.dtype,
       .results = verdict.results,
       .view_offset = verdict.view_offset,
       .tiles = verdict.tiles},
      inputs, verdict.outputs);
}

}  // namespace lode::internal
