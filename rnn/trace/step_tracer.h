// Turns a step function into a graph, by calling it on symbolic tensors.
#pragma once

#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lode/graph/kernel_tracer.h"
#include "lode/rnn/step.h"

namespace lode::internal {

// What a step function runs over.
struct Domain {
  enum Kind : uint8_t { kChain, kTree, kOpenEnded };

  std::string_view name;  // The public function, for errors.
  Kind kind = kChain;  // An open-ended one, a decoder or a stream, supplies the input and the keys.
  Tensor carrier;      // Has the LoD; a step tensor if the recurrence is nested.
  int level = 0;
  // Unless it is 0, axis 1 of each argument has so many bands, each a sequence of its own to the
  // step.
  int64_t bands = 0;
};

class StepTracer final : public KernelTracer {
 public:
  // Calls `function`, and returns what it did. Throws for each misuse of a step that does not take
  // real lengths to see.
  static internal::Trace Record(const Domain& domain,
                                absl::FunctionRef<void(Step&, StepTracer&)> function);

  // An input with rows of this type, which the executor will supply.
  Tensor Supplied(const Shape& row, DType dtype, int levels = 0);

  Tensors Trace(const Op& op, absl::Span<const Tensor> inputs) override;
  Tensor Keys(const Origin& symbol, bool per_sequence) override;

 private:
  friend class lode::Step;
  friend class lode::StepMemory;

  StepTracer(const Domain& domain, DType zeros)
      : KernelTracer(kStep), domain_(domain), zeros_(zeros) {}

  static StepTracer& Open(uint64_t id, std::string_view who);
  int ValueOf(const Tensor& tensor, std::string_view who) const;
  void Note(DType dtype) { seen_[static_cast<size_t>(dtype)] = true; }
  bool Saw(DType dtype) const { return seen_[static_cast<size_t>(dtype)]; }
  int AddArgument(const Tensor& tensor, std::string_view who);
  // The shape that an argument has in the step.
  Shape ShapeInStep(const Tensor& argument, std::string_view who) const;
  Tensor AddSource(Value::Kind source, const Tensor& tensor, int levels, std::string_view who);
  StepMemory AddMemory(TensorType type, int initial);
  Tensor ReadMemory(int memory, Value::Kind source, int child, std::string_view who);

  const Domain& domain_;
  const DType zeros_;  // The dtype of a memory that names none.
  bool guessed_zeros_ = false;
  std::array<bool, 3> seen_ = {};  // The dtypes of the tensors from outside.
  std::array<Tensor, 2> keys_;
};

}  // namespace lode::internal
