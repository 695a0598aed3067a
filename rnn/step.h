// What a step function works with.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "lode/framework/tensor.h"

namespace lode {
namespace internal {
class StepTracer;
}

// State that one step hands to the next: one row for each live sequence.
class StepMemory {
 public:
  // The value from the step before, or the initial one.
  Tensor previous() const;
  // In a tree: the values of each node's children, in order, as one sequence for each node.
  Tensor children() const;
  // In a tree: the value of each node's child number `index`, or zeros if it has none. It is faster
  // than `children`.
  Tensor child(int index) const;

  // Sets the value for the next step. Call it exactly once, with the same shape and dtype.
  void Update(const Tensor& next) const;

 private:
  friend class internal::StepTracer;
  explicit StepMemory(internal::Origin origin) : origin_(origin) {}
  internal::Origin origin_;
};

// One time step of all the sequences that are still alive. Its tensors are symbolic, with the live
// sequences along axis 0, and are valid only inside the step function. That function must be pure.
// It may capture tensors, such as weights, and they get their gradients.
class Step {
 public:
  // Each live sequence's current item of `x`: a row or, at an outer level, a subsequence. The LoD
  // of `x` must be the recurrence's, down to the level that it runs over.
  Tensor Input(const Tensor& x);
  // Each live sequence's own row of `y`, which has one for each sequence.
  Tensor Static(const Tensor& y);
  // Each live sequence's own sequence of `y`, whole.
  Tensor StaticSequence(const Tensor& y);

  // A memory that starts from `initial`: one row for each sequence, in the caller's order. A single
  // row with no LoD, such as a parameter [1, ...], starts every sequence.
  StepMemory Memory(const Tensor& initial);
  // A memory that starts from zeros: float32, or float64 in a step that computes in float64.
  StepMemory Memory(int64_t width, std::optional<DType> dtype = {});
  // The same with rows of any shape: `Memory({4, 32, 32})` is [live, 4, 32, 32].
  StepMemory Memory(const Shape& row, std::optional<DType> dtype = {});

  // Adds `value` to the recurrence's outputs.
  void Output(const Tensor& value);

 private:
  friend class internal::StepTracer;
  explicit Step(uint64_t tracer) : tracer_(tracer) {}
  uint64_t tracer_;
};

// One time step of a recurrence, written with ordinary ops.
using StepFunction = std::function<void(Step&)>;

// How a step function is run. The two agree to rounding, that of the weights' precision too.
enum class Executor : uint8_t {
  kPlanned,   // Hoisted, packed, sharded and fused.
  kStepwise,  // Op by op and step by step, as it is written.
};

// What a recurrence returns, in the caller's order.
struct RnnResult {
  // For each `Output`: its values at every step, with the recurrence's LoD.
  std::vector<Tensor> outputs;
  // For each `Memory`: a row for each sequence, with the levels above the recurrence's as its LoD.
  // An empty sequence keeps its initial memory.
  std::vector<Tensor> finals;
};

}  // namespace lode
