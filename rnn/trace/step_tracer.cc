#include "lode/rnn/trace/step_tracer.h"

#include <algorithm>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/autograd/recording.h"
#include "lode/graph/grad/grad_op.h"
#include "lode/graph/grad/pullback.h"
#include "lode/ops/layout.h"
#include "lode/ops/sequence/item_keys.h"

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

Trace StepTracer::Record(const Domain& domain,
                         absl::FunctionRef<void(Step&, StepTracer&)> function) {
  // `Memory(width)` usually comes before anything has shown the step's dtype. If float32 turns out
  // to be the wrong guess, the function is called again.
  for (DType zeros = DType::kFloat32;; zeros = DType::kFloat64) {
    StepTracer tracer(domain, zeros);
    Graph& graph = tracer.trace_.graph;
    graph.values.reserve(32);
    graph.nodes.reserve(24);
    Step step(tracer.id());
    const auto doubtful = [&] {
      return zeros == DType::kFloat32 && tracer.guessed_zeros_ && tracer.Saw(DType::kFloat64);
    };
    try {
      function(step, tracer);
    } catch (const Error&) {
      if (doubtful()) continue;
      throw;
    }
    if (doubtful() && !tracer.Saw(DType::kFloat32)) continue;
    for (size_t i = 0; i < graph.memories.size(); ++i) {
      Require(graph.memories[i].next >= 0, domain.name, "memory ", i,
              " is never updated; call Update on it once");
    }
    return std::move(tracer.trace_);
  }
}

StepTracer& StepTracer::Open(uint64_t id, std::string_view who) {
  return static_cast<StepTracer&>(Tracer::Of({.owner = id}, who));
}

Tensor StepTracer::SymbolOf(int value) const {
  return Access::Hollow(trace_.graph.values[value].type, {id(), value, Origin::kSymbol});
}

bool StepTracer::Owns(const Tensor& tensor) const {
  return Access::IsSymbol(tensor) && Access::OriginOf(tensor).owner == id();
}

int StepTracer::ValueOf(const Tensor& tensor, std::string_view who) const {
  Require(Owns(tensor), who,
          "needs a tensor of this step, with a row for each live sequence; bring one in from "
          "outside with step.Static or step.Input");
  return Access::OriginOf(tensor).slot;
}

int StepTracer::AddArgument(const Tensor& tensor, std::string_view who) {
  Require(tensor.defined() && tensor.rank() > 0, who, "needs a tensor that has rows");
  if (Access::IsSymbol(tensor)) {
    Require(Tracer::Of(Access::OriginOf(tensor), who).id() < id(), who,
            "needs a tensor from outside the step, but this one is the step's own");
    Require(Access::IsSymbol(domain_.carrier), who,
            "the tensor belongs to an outer step, so the recurrence must run over the lod() of one "
            "of that step's tensors");
  }
  Note(tensor.dtype());
  trace_.arguments.push_back(tensor);
  return static_cast<int>(trace_.arguments.size()) - 1;
}

Tensor StepTracer::AddSource(Value::Kind source, const Tensor& tensor, int levels,
                             std::string_view who) {
  const int argument = AddArgument(tensor, who);
  const TensorType type = {ShapeOf(tensor).With(0, 0), tensor.dtype(), EmptyLoD(levels)};
  return SymbolOf(trace_.graph.AddValue({type, source, argument}));
}

Tensor StepTracer::Supplied(const Shape& row, DType dtype, int levels) {
  Note(dtype);
  const TensorType type = {row.Inserting(0, 0), dtype, EmptyLoD(levels)};
  return SymbolOf(trace_.graph.AddValue({type, Value::kInput}));
}

StepMemory StepTracer::AddMemory(TensorType type, int initial) {
  std::vector<Graph::Memory>& memories = trace_.graph.memories;
  memories.push_back({std::move(type), initial});
  return StepMemory({id(), static_cast<int>(memories.size()) - 1});
}

Tensor StepTracer::ReadMemory(int memory, Value::Kind source, int child, std::string_view who) {
  Require((source != Value::kPrevious) == (domain_.kind == Domain::kTree), who,
          "a sequence's memory has previous(), and a tree's has children() and child(i)");
  Require(child >= 0, who, "the index ", child, " is negative");
  Graph& graph = trace_.graph;
  const auto known = std::ranges::find_if(graph.values, [&](const Value& value) {
    return value.source == source && value.index == memory && value.child == child;
  });
  if (known != graph.values.end()) return SymbolOf(static_cast<int>(known - graph.values.begin()));
  TensorType type = graph.memories[memory].type;
  if (source == Value::kChildren) type.lod = EmptyLoD(1);
  return SymbolOf(graph.AddValue({std::move(type), source, memory, child}));
}

void StepTracer::Infer(const Op& op, absl::Span<const Tensor> inputs, Verdict& verdict) const {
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
  if (op.def().expand == nullptr) return;

  const Hide hide;
  const RecordOn pause(nullptr);
  std::vector<Tensor> empty(inputs.begin(), inputs.end());
  for (Tensor& input : empty) {
    if (Access::IsTraced(input)) input = Access::Zeros(Access::Type(input));
  }
  for (const Tensor& output : op.def().expand(op.attributes(), empty)) {
    verdict.outputs.push_back(Access::Type(output));
    ++verdict.results;
  }
}

int StepTracer::OperandOf(const Tensor& input) {
  if (Owns(input)) return Access::OriginOf(input).slot;
  trace_.captured.push_back(input);
  const int place = static_cast<int>(trace_.captured.size()) - 1;
  return trace_.graph.AddValue({Access::Type(input), Value::kCaptured, place});
}

// Adds the row-wise nodes for a call of `Grad`, and returns its outputs. If its function is not
// row-wise, it adds none and returns none.
Tensors StepTracer::SpellOut(const Op& op, absl::Span<const Tensor> inputs) {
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
  for (const Tensor& gradient : gradients) call.outputs.push_back(ValueOf(gradient, op.name()));
  trace_.spellings.push_back({std::move(call), first, graph.nodes.size()});
  return gradients;
}

Tensors StepTracer::Trace(const Op& op, absl::Span<const Tensor> inputs) {
  for (const Tensor& input : inputs) {
    if (!Owns(input)) Note(input.dtype());
  }
  if (op.As<GradOp>() != nullptr) {
    if (Tensors gradients = SpellOut(op, inputs); !gradients.empty()) return gradients;
  }
  Verdict verdict;
  Infer(op, inputs, verdict);
  for (const TensorType& type : verdict.outputs) {
    Require(type.shape.rank() > 0 && type.shape[0] == 0, op.name(), kAxisZero);
  }

  Graph& graph = trace_.graph;
  Node node = {.op = op,
               .rowwise = verdict.kind == Verdict::kRowwise && op.def().expand == nullptr,
               .lined_up = verdict.lined_up,
               .dtype = verdict.dtype,
               .results = verdict.results,
               .view_offset = verdict.view_offset};
  for (const Tensor& input : inputs) {
    node.inputs.push_back(OperandOf(input));
    node.rowwise &= !Owns(input) || LoDOf(input).levels() == 0;
  }
  Tensors outputs;
  for (TensorType& type : verdict.outputs) {
    const int place = static_cast<int>(graph.nodes.size());
    node.outputs.push_back(graph.AddValue({std::move(type), Value::kComputed, place}));
    outputs.push_back(SymbolOf(node.outputs.back()));
  }
  graph.nodes.push_back(std::move(node));
  return outputs;
}

Tensor StepTracer::Keys(const Origin& /*symbol*/, bool per_sequence) {
  Tensor& keys = keys_[per_sequence ? 1 : 0];
  if (!keys.defined()) {
    keys = AddSource(Value::kInput, ItemKeys(domain_.carrier, domain_.level + 1, per_sequence), 0,
                     "Dropout");
  }
  return keys;
}

}  // namespace lode::internal
