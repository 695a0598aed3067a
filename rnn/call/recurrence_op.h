// A whole recurrence over sequences as one op, so that it can be a node of a model or of a step.
#pragma once

#include "lode/rnn/call/body.h"
#include "lode/rnn/dynamic_rnn.h"

namespace lode::internal {

// Its operands are the carrier of the LoD, then the body's.
struct RecurrenceOp {
  static constexpr OpTraits kTraits = {.name = "DynamicRnn", .constant = {0}};
  Body body;
  RnnOptions options;  // Its level is not negative.
  int64_t bands = 0;   // See `Domain`.

  void Fields(FieldVisitor& visit);
  void Infer(Rule& rule) const;
  Tensors Expand(absl::Span<const Tensor> inputs) const;
  Tensors Compose(absl::Span<const Tensor> inputs) const;
  Tensors Dual(absl::Span<const Tensor> inputs, Tensors& tangents) const;
};

// `DynamicRnn`, over the innermost sequences if there are `bands`. Its inputs, memories and results
// then have those as axis 1, which `function` does not see.
RnnResult RecurOverBands(const LoD& lod, int64_t bands, const StepFunction& function,
                         const RnnOptions& options);

// `RecurrenceOp::Expand` for an op that has bands.
Tensors ExpandBands(const RecurrenceOp& op, absl::Span<const Tensor> inputs);

}  // namespace lode::internal
