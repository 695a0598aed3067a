#include "lode/ops/losses.h"

#include "lode/framework/access.h"
#include "lode/ops/activations.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/layout.h"
#include "lode/ops/reduce.h"

namespace lode {
namespace {

using internal::Access;
using internal::Require;
using internal::ShapeOf;

// Broadcasting [N] against [N, 1] is the classic silent mistake, so losses do not broadcast.
void RequireAlike(std::string_view who, const Tensor& a, const Tensor& b) {
  Require(a.defined() && b.defined(), who, "an operand is an undefined tensor");
  Require(a.dtype() == b.dtype() && internal::IsFloat(a.dtype()), who,
          "needs two float32 or two float64 tensors, not ", a.dtype(), " and ", b.dtype());
  // Inside a step, axis 0 is left to the arithmetic, which has the better message.
  const bool in_step = (Access::IsSymbol(a) || Access::IsSymbol(b)) && a.rank() > 0;
  const Shape expected = in_step ? ShapeOf(a).With(0, ShapeOf(b).rows()) : ShapeOf(a);
  Require(ShapeOf(b) == expected, who, "the shapes differ: ", ShapeOf(a), " and ", ShapeOf(b));
}

Tensor MeanOfRows(const Tensor& terms) {
  if (terms.rank() < 2) return terms;
  return Mean(terms.rank() == 2 ? terms : Reshape(terms, {-1, ShapeOf(terms).cols()}), 1);
}

}  // namespace

Tensor MseLoss(const Tensor& prediction, const Tensor& target) {
  RequireAlike("MseLoss", prediction, target);
  const Tensor difference = prediction - target;
  return MeanOfRows(difference * difference);
}

Tensor L1Loss(const Tensor& prediction, const Tensor& target) {
  RequireAlike("L1Loss", prediction, target);
  return MeanOfRows(Abs(prediction - target));
}

Tensor HuberLoss(const Tensor& prediction, const Tensor& target, const HuberOptions& options) {
  RequireAlike("HuberLoss", prediction, target);
  Require(options.delta > 0, "HuberLoss", "delta is ", options.delta, ", but must be positive");
  return MeanOfRows(internal::Huber(prediction - target, options.delta));
}

Tensor BinaryCrossEntropy(const Tensor& logits, const Tensor& targets,
                          const BinaryCrossEntropyOptions& options) {
  RequireAlike("BinaryCrossEntropy", logits, targets);
  return MeanOfRows(options.positive_weight * targets * Softplus(-logits) +
                    (1 - targets) * Softplus(logits));
}

}  // namespace lode
