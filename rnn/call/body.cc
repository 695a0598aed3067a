#include "lode/rnn/call/body.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "lode/autograd/forward.h"
#include "lode/autograd/tangent.h"
#include "lode/rnn/run/stepwise.h"

namespace lode::internal {
namespace {

// The memories, sources and outputs of a graph that is replayed in a step: those of its values, or
// of their tangents, which are for floats only and undefined where they are zero.
class Side {
 public:
  Side(Step& step, const Graph& graph, absl::Span<const Tensor> arguments,
       absl::Span<const Tensor> captured, bool of_tangents)
      : step_(step), of_tangents_(of_tangents), sources_(graph.values.size()) {
    memories_.reserve(graph.memories.size());
    for (const auto& [type, initial, next] : graph.memories) {
      Require(type.shape.rank() > 0, "graph", "a memory has no rows");
      std::optional<StepMemory>& memory = memories_.emplace_back();
      if (initial >= 0 && Named(arguments, initial).defined()) {
        memory = step.Memory(arguments[initial]);
      } else if (!of_tangents || IsFloat(type.dtype)) {
        memory = step.Memory(type.shape.Without(0), type.dtype);
      }
    }
    std::ranges::transform(graph.values, sources_.begin(), [&](const Value& value) {
      if (value.source == Value::kComputed) return Tensor();
      if (value.source == Value::kCaptured) return Named(captured, value.index);
      if (value.reads_memory()) return Read(value);
      Require(value.source != Value::kParameter, "graph", "a step names a parameter");
      const Tensor& argument = Named(arguments, value.index);
      if (!argument.defined()) return argument;
      if (value.source == Value::kInput) return step.Input(argument);
      return value.ragged() ? step.StaticSequence(argument) : step.Static(argument);
    });
  }

  // By value.
  const Tensors& sources() const { return sources_; }

  // `results` has the memories' next values, and then the outputs.
  void Finish(absl::Span<const Tensor> results) const {
    for (size_t i = 0; i < results.size(); ++i) {
      if (i >= memories_.size()) {
        if (!of_tangents_ || results[i].defined()) step_.Output(results[i]);
      } else if (const std::optional<StepMemory>& memory = memories_[i]) {
        memory->Update(results[i]);
      }
    }
  }

 private:
  Tensor Read(const Value& value) const {
    const auto& memory = Named<std::optional<StepMemory>>(memories_, value.index);
    if (!memory) return {};
    if (value.source == Value::kPrevious) return memory->previous();
    return value.source == Value::kChild ? memory->child(value.child) : memory->children();
  }

  Step& step_;
  bool of_tangents_;
  std::vector<std::optional<StepMemory>> memories_;
  Tensors sources_;
};

// Whether a step would see an unknown size of its operands, of which the first are `arguments`.
bool HasUnknownInStep(absl::Span<const Tensor> operands, int arguments) {
  const auto is_open = [](const Tensor& x) { return Access::OriginOf(x).open_axes != 0; };
  return std::ranges::any_of(operands.first(arguments), HasUnknownWidth) ||
         std::ranges::any_of(operands.subspan(arguments), is_open);
}

}  // namespace

Body::Body(Trace trace, Executor executor, std::vector<Tensor>& operands, bool one_wave)
    : executor_(Choose(executor)),
      arguments_(static_cast<int>(trace.arguments.size())),
      captured_(static_cast<int>(trace.captured.size())) {
  operands.reserve(operands.size() + operand_count());
  std::ranges::move(trace.arguments, std::back_inserter(operands));
  std::ranges::move(trace.captured, std::back_inserter(operands));
  if (Tracer::Current() != nullptr) {
    open_ = HasUnknownInStep(absl::MakeConstSpan(operands).last(operand_count()), arguments_);
    Graph called = {trace.graph.values, trace.Calls(), trace.graph.memories, trace.graph.outputs};
    called.Renumber();
    traced_ = std::make_shared<const Graph>(std::move(called));
    std::vector<TensorType> types(operand_count());
    std::transform(operands.end() - operand_count(), operands.end(), types.begin(), Access::Type);
    types_ = std::make_shared<const std::vector<TensorType>>(std::move(types));
  }
  Plan plan = PlanFor(executor_, std::move(trace.graph));
  if (one_wave && FindNotRowwise(plan) == nullptr) Unhoist(plan);
  executable_ = std::make_shared<const Executable>(std::move(plan));
}

void Body::Visit(FieldVisitor& visit, std::string_view name) {
  if (visit.loading() || defined()) visit(name, traced_);
  if (!visit.loading() || traced_ == nullptr) return;
  for (const Value& value : traced_->values) {
    arguments_ += value.source == Value::kInput || value.source == Value::kStatic ? 1 : 0;
    captured_ += value.source == Value::kCaptured ? 1 : 0;
  }
  for (const Graph::Memory& memory : traced_->memories) arguments_ += memory.initial >= 0 ? 1 : 0;
}

Body Body::FromGivenMemories(int64_t bands) const {
  const auto restarted = [&](Graph graph) {
    for (int m = 0; m < std::ssize(graph.memories); ++m) graph.memories[m].initial = arguments_ + m;
    return graph;
  };
  Plan plan = executable_->plan();
  plan.graph = restarted(std::move(plan.graph));
  Body body = *this;
  body.arguments_ += static_cast<int>(plan.graph.memories.size());
  body.executable_ = std::make_shared<const Executable>(std::move(plan));
  if (traced_ == nullptr) return body;
  std::vector<TensorType> types = *types_;
  for (const Graph::Memory& memory : traced_->memories)
    types.insert(types.end() - captured_, WithBands(memory.type, bands));
  body.types_ = std::make_shared<const std::vector<TensorType>>(std::move(types));
  body.traced_ = std::make_shared<const Graph>(restarted(*traced_));
  return body;
}

void Body::LineUp(const Rule& rule, int first, Operands& lined_up) const {
  for (int i = 0; i < arguments_; ++i) {
    const auto starts = [&](const Graph::Memory& memory) { return memory.initial == i; };
    // A single row from outside starts every sequence, as a weight serves them all.
    const bool shared = !rule.in_step(first + i) && rule.shape(first + i).rows() == 1 &&
                        std::ranges::any_of(executable_->graph().memories, starts);
    if (!shared) lined_up.Add(first + i);
  }
}

void Body::Declare(Rule& rule, int first, const LoD& lod, int64_t bands) const {
  const Graph& graph = executable_->graph();
  const int64_t sequences = lod.sequences(-1);
  const auto declare = [&](const TensorType& type, int64_t rows, const LoD& levels) {
    Shape shape = WithBands(type, bands).shape.With(0, rows);
    for (int axis = 1; open_ && axis < shape.rank(); ++axis) {
      if (shape[axis] == 0) shape = shape.With(axis, Rule::kUnknown);
    }
    rule.Result(shape, levels, type.dtype);
  };
  for (const int output : graph.outputs) {
    const TensorType& type = graph.values[output].type;
    const int inner = type.lod.levels();
    declare(type, inner > 0 ? Rule::kUnknown : lod.rows(),
            inner > 0 ? EmptyLoD(lod.levels() + inner) : lod);
  }
  for (const Graph::Memory& memory : graph.memories) declare(memory.type, sequences, lod.Outer(-1));
  for (const Value& value : graph.values) {
    if (value.source != Value::kStatic || value.ragged()) continue;
    const Shape& shape = rule.shape(first + value.index);
    rule.Require(rule.Same(shape[0], sequences), "step.Static is given ", shape,
                 ", but needs a row for each of ", sequences, " sequences");
  }
}

Bound Body::Bind(absl::Span<const Tensor> operands, const LoD& lod, const LoD& other) const {
  return internal::Bind(executable_->graph(), operands.first(arguments_),
                        operands.subspan(arguments_, captured_), lod, other);
}

bool Body::Fits(absl::Span<const Tensor> operands, Executor asked) const {
  if (types_ == nullptr || open_ || Choose(asked) != executor_) return false;
  for (int i = 0; i < operand_count(); ++i) {
    const TensorType& own = Access::Type(operands[i]);
    const TensorType& traced = (*types_)[i];
    const int rows = i < arguments_ ? 1 : 0;
    // Inside another step, ops may choose other kernels.
    if (Access::IsSymbol(operands[i]) || own.dtype != traced.dtype ||
        own.lod.levels() != traced.lod.levels() || own.shape.rank() != traced.shape.rank() ||
        !std::equal(own.shape.begin() + rows, own.shape.end(), traced.shape.begin() + rows)) {
      return false;
    }
  }
  return true;
}

StepFunction Body::Replayed(absl::Span<const Tensor> operands,
                            absl::Span<const Tensor> tangents) const {
  return [traced = traced_, arguments = arguments_, captured = captured_, operands,
          tangents](Step& step) {
    const Graph& graph = *traced;
    const auto run = [&](absl::Span<const Tensor> sources) {
      const Frame frame =
          Interpret(graph, [&](const Value& value) { return sources[&value - &graph.values[0]]; });
      Tensors results;
      for (const Graph::Memory& memory : graph.memories) results.push_back(frame[memory.next]);
      for (const int output : graph.outputs) results.push_back(frame[output]);
      return results;
    };
    const auto side = [&](absl::Span<const Tensor> given, bool of_tangents) {
      return Side(step, graph, given.first(arguments), given.subspan(arguments, captured),
                  of_tangents);
    };
    const Side values = side(operands, false);
    if (tangents.empty()) return values.Finish(run(values.sources()));

    const Side slopes = side(tangents, true);
    Tensors changes = slopes.sources();
    const Tensors results = PushForward(run, values.sources(), changes);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!changes[i].defined() && IsFloat(results[i].dtype())) changes[i] = ZerosLike(results[i]);
    }
    values.Finish(results);
    slopes.Finish(changes);
  };
}

Tensors Body::Separate(const RnnResult& both, Tensors& tangents) const {
  Tensors values;
  tangents.clear();
  const auto separate = [&](const std::vector<Tensor>& all, size_t count) {
    for (size_t i = 0, next = count; i < count; ++i) {
      values.push_back(all[i]);
      tangents.push_back(IsFloat(all[i].dtype()) ? all[next++] : Tensor());
    }
  };
  separate(both.outputs, traced_->outputs.size());
  separate(both.finals, traced_->memories.size());
  return values;
}

Tensors Flatten(const RnnResult& result) {
  Tensors all(result.outputs.begin(), result.outputs.end());
  all.insert(all.end(), result.finals.begin(), result.finals.end());
  return all;
}

RnnResult Unflatten(const std::vector<Tensor>& all, size_t outputs) {
  const auto finals = all.begin() + static_cast<ptrdiff_t>(outputs);
  return {{all.begin(), finals}, {finals, all.end()}};
}

}  // namespace lode::internal
