#include "lode/rnn/trace/body.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "lode/rnn/run/stepwise.h"

namespace lode::internal {

Body::Body(Trace trace, Executor executor, std::vector<Tensor>& operands, bool one_wave)
    : executor_(Choose(executor)),
      arguments_(static_cast<int>(trace.arguments.size())),
      captured_(static_cast<int>(trace.captured.size())) {
  operands.reserve(operands.size() + operand_count());
  std::ranges::move(trace.arguments, std::back_inserter(operands));
  std::ranges::move(trace.captured, std::back_inserter(operands));
  if (Tracer::Current() != nullptr) {
    traced_ = std::make_shared<const Graph>(trace.graph);
    std::vector<TensorType> types(operand_count());
    std::transform(operands.end() - operand_count(), operands.end(), types.begin(), Access::Type);
    types_ = std::make_shared<const std::vector<TensorType>>(std::move(types));
  }
  Plan plan = MakePlan(std::move(trace.graph), executor_);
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

void Body::LineUp(const Rule& rule, int first, Operands& lined_up) const {
  for (int i = 0; i < arguments_; ++i) {
    const auto starts = [&](const Graph::Memory& memory) { return memory.initial == i; };
    // A single row from outside starts every sequence, as a weight serves them all.
    const bool shared = !rule.in_step(first + i) && rule.shape(first + i).rows() == 1 &&
                        std::ranges::any_of(executable_->graph().memories, starts);
    if (!shared) lined_up.Add(first + i);
  }
}

Bound Body::Bind(absl::Span<const Tensor> operands, const LoD& lod, const LoD& other) const {
  return internal::Bind(executable_->graph(), operands.first(arguments_),
                        operands.subspan(arguments_, captured_), lod, other);
}

bool Body::Fits(absl::Span<const Tensor> operands, Executor asked) const {
  if (types_ == nullptr || Choose(asked) != executor_) return false;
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

StepFunction Body::Replayed(absl::Span<const Tensor> operands) const {
  return [traced = traced_, arguments = operands.first(arguments_),
          captured = operands.subspan(arguments_, captured_)](Step& step) {
    std::vector<StepMemory> memories;
    memories.reserve(traced->memories.size());
    for (const auto& [type, initial, next] : traced->memories) {
      Require(type.shape.rank() > 0, "graph", "a memory has no rows");
      memories.push_back(initial >= 0 ? step.Memory(Named(arguments, initial))
                                      : step.Memory(type.shape.Without(0), type.dtype));
    }
    const Frame frame = Interpret(*traced, [&](const Value& value) {
      if (value.source == Value::kCaptured) return Named(captured, value.index);
      if (value.reads_memory()) {
        const StepMemory& memory = Named<StepMemory>(memories, value.index);
        if (value.source == Value::kPrevious) return memory.previous();
        return value.source == Value::kChild ? memory.child(value.child) : memory.children();
      }
      Require(value.source != Value::kParameter, "graph", "a step names a parameter");
      const Tensor& argument = Named(arguments, value.index);
      if (value.source == Value::kInput) return step.Input(argument);
      return value.ragged() ? step.StaticSequence(argument) : step.Static(argument);
    });
    for (size_t m = 0; m < memories.size(); ++m)
      memories[m].Update(frame[traced->memories[m].next]);
    for (const int output : traced->outputs) step.Output(frame[output]);
  };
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
