#include "lode/rnn/step.h"

#include <algorithm>

#include "lode/rnn/trace/step_tracer.h"

namespace lode {

using internal::Domain;
using internal::LoDOf;
using internal::Require;
using internal::ShapeOf;
using internal::StepTracer;
using internal::Value;

Tensor Step::Input(const Tensor& x) {
  StepTracer& tracer = StepTracer::Open(tracer_, "Input");
  const Domain& domain = tracer.domain_;
  Require(domain.kind != Domain::kOpenEnded, "Input", domain.name,
          " hands the step function its input as an argument; for anything else use step.Static");
  const int levels = LoDOf(x).levels();
  Require(levels > domain.level, "Input", "the recurrence runs over level ", domain.level,
          " of a LoD, but the tensor ", ShapeOf(x), " has ", levels, " levels; see WithLoD");
  return tracer.AddSource(Value::kInput, x, levels - domain.level - 1, "Input");
}

Tensor Step::Static(const Tensor& y) {
  return StepTracer::Open(tracer_, "Static").AddSource(Value::kStatic, y, 0, "Static");
}

Tensor Step::StaticSequence(const Tensor& y) {
  StepTracer& tracer = StepTracer::Open(tracer_, "StaticSequence");
  const int levels = LoDOf(y).levels();
  Require(levels > 0, "StaticSequence", "the tensor ", ShapeOf(y),
          " has no LoD; for one row for each sequence use step.Static");
  // It may share the levels above the recurrence's, or leave them out.
  const int above = levels > tracer.domain_.level ? tracer.domain_.level : 0;
  return tracer.AddSource(Value::kStatic, y, levels - above, "StaticSequence");
}

StepMemory Step::Memory(const Tensor& initial) {
  StepTracer& tracer = StepTracer::Open(tracer_, "Memory");
  Require(tracer.domain_.kind != Domain::kTree, "Memory",
          "a tree's memory starts at its leaves and has no initial value; use step.Memory(width)");
  const int argument = tracer.AddArgument(initial, "Memory");
  return tracer.AddMemory({tracer.ShapeInStep(initial, "Memory"), initial.dtype()}, argument);
}

StepMemory Step::Memory(int64_t width, std::optional<DType> dtype) {
  Require(width >= 0, "Memory", "the width ", width, " is negative");
  return Memory(Shape{width}, dtype);
}

StepMemory Step::Memory(const Shape& row, std::optional<DType> dtype) {
  StepTracer& tracer = StepTracer::Open(tracer_, "Memory");
  Require(std::ranges::all_of(row, [](int64_t size) { return size >= 0; }), "Memory", "the shape ",
          row, " has a negative size; give that of one row, without the live sequences");
  internal::CheckedElements(row.Inserting(0, 1));
  tracer.guessed_zeros_ |= !dtype.has_value();
  return tracer.AddMemory({row.Inserting(0, 0), dtype.value_or(tracer.zeros_)}, -1);
}

void Step::Output(const Tensor& value) {
  StepTracer& tracer = StepTracer::Open(tracer_, "Output");
  Require(tracer.domain_.bands == 0 || LoDOf(value).levels() == 0, "Output",
          "a recurrence over bands gives only rows");
  tracer.trace_.graph.outputs.push_back(tracer.ValueOf(value, "Output"));
}

Tensor StepMemory::previous() const {
  return StepTracer::Open(origin_.owner, "previous")
      .ReadMemory(origin_.slot, Value::kPrevious, 0, "previous");
}

Tensor StepMemory::children() const {
  return StepTracer::Open(origin_.owner, "children")
      .ReadMemory(origin_.slot, Value::kChildren, 0, "children");
}

Tensor StepMemory::child(int index) const {
  return StepTracer::Open(origin_.owner, "child")
      .ReadMemory(origin_.slot, Value::kChild, index, "child");
}

void StepMemory::Update(const Tensor& next) const {
  StepTracer& tracer = StepTracer::Open(origin_.owner, "Update");
  const int value = tracer.ValueOf(next, "Update");
  internal::Graph::Memory& memory = tracer.trace_.graph.memories[origin_.slot];
  Require(memory.next < 0, "Update", "memory ", origin_.slot, " is updated twice in one step");
  Require(LoDOf(next).levels() == 0, "Update",
          "a memory has one row for each live sequence, but the value has a sequence for each; "
          "reduce it with SequencePool");
  if (ShapeOf(next) != memory.type.shape || next.dtype() != memory.type.dtype) {
    internal::Fail("Update", "memory ", origin_.slot, " has ", memory.type.dtype, " rows of ",
                   memory.type.shape.Without(0), ", but the value has ", next.dtype(), " rows of ",
                   ShapeOf(next).Without(0));
  }
  memory.next = value;
}

}  // namespace lode
