#include "lode/ops/losses.h"

#include "lode/autograd/apply.h"
#include "lode/framework/access.h"
#include "lode/ops/activations.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/layout.h"
#include "lode/ops/reduce.h"

namespace lode {
namespace {

using internal::Require;
using Inputs = absl::Span<const Tensor>;

// Broadcasting [N] against [N, 1] is the classic silent mistake, so losses do not broadcast.
void RequireAlike(std::string_view who, Inputs inputs) {
  Require(inputs.size() == 2, who, "cannot take ", inputs.size(), " operands");
  const Tensor& a = inputs[0];
  const Tensor& b = inputs[1];
  Require(a.defined() && b.defined(), who, "an operand is an undefined tensor");
  Require(a.dtype() == b.dtype() && internal::IsFloat(a.dtype()), who,
          "needs two float32 or two float64 tensors, not ", a.dtype(), " and ", b.dtype());
  internal::Verdict verdict;
  Rule rule(who, inputs, verdict);
  rule.AllowUnknown();
  const Shape& first = rule.shape(0);
  const Shape& second = rule.shape(1);
  // Inside a step, axis 0 is left to the arithmetic, which has the better message.
  const bool in_step = (rule.in_step(0) || rule.in_step(1)) && a.rank() > 0;
  rule.Require(rule.Same(second, in_step ? first.With(0, second.rows()) : first),
               "the shapes differ: ", first, " and ", second);
}

Tensor MeanOfRows(const Tensor& terms) {
  if (terms.rank() < 2) return terms;
  if (terms.rank() == 2) return Mean(terms, 1);
  if (internal::HasUnknownWidth(terms) && internal::TypesOnly::Active())
    return MeanOfRows(Mean(terms, 1));
  return Mean(Reshape(terms, {-1, internal::WidthOf(terms)}), 1);
}

struct MseOp {
  static constexpr OpTraits kTraits = {.name = "MseLoss"};

  Tensor Compose(Inputs inputs) const {
    RequireAlike(kTraits.name, inputs);
    const Tensor difference = inputs[0] - inputs[1];
    return MeanOfRows(difference * difference);
  }
};

struct L1Op {
  static constexpr OpTraits kTraits = {.name = "L1Loss"};

  Tensor Compose(Inputs inputs) const {
    RequireAlike(kTraits.name, inputs);
    return MeanOfRows(Abs(inputs[0] - inputs[1]));
  }
};

struct HuberOp : HuberOptions {
  static constexpr OpTraits kTraits = {.name = "HuberLoss"};

  void Fields(FieldVisitor& visit) { visit("delta", delta); }
  Tensor Compose(Inputs inputs) const {
    RequireAlike(kTraits.name, inputs);
    Require(delta > 0, kTraits.name, "delta is ", delta, ", but must be positive");
    return MeanOfRows(internal::Huber(inputs[0] - inputs[1], delta));
  }
};

struct BinaryCrossEntropyOp : BinaryCrossEntropyOptions {
  static constexpr OpTraits kTraits = {.name = "BinaryCrossEntropy"};

  void Fields(FieldVisitor& visit) { visit("positive_weight", positive_weight); }
  Tensor Compose(Inputs inputs) const {
    RequireAlike(kTraits.name, inputs);
    const Tensor& logits = inputs[0];
    const Tensor& targets = inputs[1];
    const Tensor positives = positive_weight == 1 ? targets : positive_weight * targets;
    return MeanOfRows((1 - targets) * Softplus(logits) - positives * LogSigmoid(logits));
  }
};

}  // namespace

Tensor MseLoss(const Tensor& prediction, const Tensor& target) {
  return Apply(MseOp{}, {prediction, target});
}

Tensor L1Loss(const Tensor& prediction, const Tensor& target) {
  return Apply(L1Op{}, {prediction, target});
}

Tensor HuberLoss(const Tensor& prediction, const Tensor& target, const HuberOptions& options) {
  return Apply(HuberOp{options}, {prediction, target});
}

Tensor BinaryCrossEntropy(const Tensor& logits, const Tensor& targets,
                          const BinaryCrossEntropyOptions& options) {
  return Apply(BinaryCrossEntropyOp{options}, {logits, targets});
}

}  // namespace lode
