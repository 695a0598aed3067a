#include "lode/rnn/trace/step_tracer.h"

#include <algorithm>
#include <utility>

#include "lode/ops/arithmetic.h"
#include "lode/ops/layout.h"
#include "lode/ops/sequence/item_keys.h"

namespace lode::internal {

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
  met_unknown_ |= HasUnknownWidth(tensor);
  trace_.arguments.push_back(tensor);
  return static_cast<int>(trace_.arguments.size()) - 1;
}

Shape StepTracer::ShapeInStep(const Tensor& argument, std::string_view who) const {
  const Shape shape = ShapeOf(argument).With(0, 0);
  if (domain_.bands == 0) return shape;
  Require(shape.rank() > 1 && shape[1] == domain_.bands, who, "the rows have ", domain_.bands,
          " bands, but this tensor is ", ShapeOf(argument));
  return shape.Without(1);
}

Tensor StepTracer::AddSource(Value::Kind source, const Tensor& tensor, int levels,
                             std::string_view who) {
  const int argument = AddArgument(tensor, who);
  Require(domain_.bands == 0 || (source == Value::kInput && levels == 0), who,
          "a recurrence over bands takes only rows of inputs");
  const TensorType type = {ShapeInStep(tensor, who), tensor.dtype(), EmptyLoD(levels)};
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

Tensors StepTracer::Trace(const Op& op, absl::Span<const Tensor> inputs) {
  for (const Tensor& input : inputs) {
    if (!Owns(input)) Note(input.dtype());
  }
  return KernelTracer::Trace(op, inputs);
}

Tensor StepTracer::Keys(const Origin& /*symbol*/, bool per_sequence) {
  Tensor& keys = keys_[per_sequence ? 1 : 0];
  if (keys.defined()) return keys;
  if (domain_.kind == Domain::kOpenEnded) return keys = Supplied({}, DType::kInt64);
  Tensor names = ItemKeys(domain_.carrier, domain_.level + 1, per_sequence);
  if (domain_.bands > 0) names = Unsqueeze(names, 1) + Arange(domain_.bands);
  return keys = AddSource(Value::kInput, names, 0, "Dropout");
}

}  // namespace lode::internal
