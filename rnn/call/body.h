// A step function as the attribute of an op: traced and planned once, and shared by all threads.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "lode/graph/plan/executable.h"
#include "lode/rnn/run/bind.h"
#include "lode/rnn/trace/step_tracer.h"

namespace lode::internal {

// The op's operands include the body's: the step's arguments, then the tensors that it captured.
class Body {
 public:
  Body() = default;
  // Plans `trace`, and moves its tensors to the end of `operands`. For a loop of `one_wave`,
  // nothing is hoisted.
  Body(Trace trace, Executor executor, std::vector<Tensor>& operands, bool one_wave = false);

  // Saves or loads the graph. A loaded body has no plan, and can only be replayed.
  void Visit(FieldVisitor& visit, std::string_view name);

  bool defined() const { return executable_ != nullptr || traced_ != nullptr; }
  int argument_count() const { return arguments_; }
  int operand_count() const { return arguments_ + captured_; }
  Executor executor() const { return executor_; }
  const std::shared_ptr<const Executable>& executable() const { return executable_; }
  // The graph as it was traced. It is kept only if the op may be: while some tracer is open.
  const Graph& traced() const { return *traced_; }

  // The same with a further argument for each memory, which starts from that.
  Body FromGivenMemories(int64_t bands) const;

  // Adds to `lined_up` the operands that have an item for each sequence; the body's start at
  // `first`.
  void LineUp(const Rule& rule, int first, Operands& lined_up) const;
  // Declares the outputs and the finals of a run over the innermost sequences of `lod`.
  void Declare(Rule& rule, int first, const LoD& lod, int64_t bands = 0) const;
  Bound Bind(absl::Span<const Tensor> operands, const LoD& lod, const LoD& other = {}) const;

  // Whether the plan is the one that tracing would give now, for these operands and that executor.
  bool Fits(absl::Span<const Tensor> operands, Executor asked) const;
  // The step function again, on other operands, which must outlive it. Given their `tangents` too,
  // it has a further memory for each one of floats, and then a further output, with its tangent.
  StepFunction Replayed(absl::Span<const Tensor> operands,
                        absl::Span<const Tensor> tangents = {}) const;
  // What such a function gave, as the op's outputs and their `tangents`.
  Tensors Separate(const RnnResult& both, Tensors& tangents) const;

 private:
  std::shared_ptr<const Executable> executable_;
  std::shared_ptr<const Graph> traced_;
  std::shared_ptr<const std::vector<TensorType>> types_;  // Of the operands; kept with the graph.
  Executor executor_ = Executor::kPlanned;
  int arguments_ = 0;
  int captured_ = 0;
  bool open_ = false;  // Whether the step met unknown sizes, so that its plan must never run.
};

// The type that a step's value has outside a recurrence over so many bands; see `Domain`.
inline TensorType WithBands(TensorType type, int64_t bands) {
  if (bands > 0) type.shape = type.shape.Inserting(1, bands);
  return type;
}

// The bodies of an op, if it has any. Their operands follow its first, in this order.
std::vector<const Body*> BodiesOf(const Op& op);

// All that a recurrence returns as an op's outputs, and back: the outputs, then the finals.
Tensors Flatten(const RnnResult& result);
RnnResult Unflatten(const std::vector<Tensor>& all, size_t outputs);

}  // namespace lode::internal
