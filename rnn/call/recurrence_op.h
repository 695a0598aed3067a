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

  void Fields(FieldVisitor& visit);
  void Infer(Rule& rule) const;
  Tensors Expand(absl::Span<const Tensor> inputs) const;
  Tensors Compose(absl::Span<const Tensor> inputs) const;
  Tensors Dual(absl::Span<const Tensor> inputs, Tensors& tangents) const;
};

}  // namespace lode::internal
