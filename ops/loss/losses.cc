#include "lode/ops/losses.h"

#include <algorithm>
#include <array>

#include "lode/autograd/apply.h"
#include "lode/framework/access.h"
#include "lode/ops/activations.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/broadcast.h"
#include "lode/ops/kernel/scratch_matrix.h"
#include "lode/ops/layout.h"
#include "lode/ops/loss/row_mean.h"
#include "lode/ops/reduce.h"
#include "lode/ops/simd/unary.h"

namespace lode {
namespace {

namespace simd = internal::simd;
using internal::Require;
using internal::RowMeanOp;
using simd::Binary;
using simd::Unary;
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

// An even function of the difference, so that its slope by either is at that minus the other.
struct Distances {
  static constexpr std::string_view kName = "MeanDistance";
  Unary f;
  double parameter = 0;

  template <class T>
  void Values(View<const T> a, View<const T> b, View<T> to) const {
    simd::Zip<T>(Binary::kSubtract, a, b, to, false);
    f == Unary::kPower ? simd::Zip<T>(Binary::kMultiply, to, to, to, false)
                       : simd::Map<T>(f, to, to, parameter);
  }
  template <class T>
  void Slopes(int i, View<const T> a, View<const T> b, View<T> to) const {
    simd::Zip<T>(Binary::kSubtract, i == 0 ? a : b, i == 0 ? b : a, to, false);
    if (f == Unary::kPower) return simd::Zip<T>(Binary::kAdd, to, to, to, false);
    if (f == Unary::kAbs) return simd::Map<T>(Unary::kSign, to, to);
    const auto limit = static_cast<T>(parameter);
    std::for_each_n(to.data, to.size(), [limit](T& x) { x = std::clamp(x, -limit, limit); });
  }
};

struct MseOp {
  static constexpr OpTraits kTraits = {.name = "MseLoss"};

  Tensor Compose(Inputs inputs) const {
    RequireAlike(kTraits.name, inputs);
    if (RowMeanOp<Distances>::Suits(inputs[0]))
      return Apply(RowMeanOp<Distances>{{Unary::kPower, 2}}, inputs);
    const Tensor difference = inputs[0] - inputs[1];
    return MeanOfRows(difference * difference);
  }
};

struct L1Op {
  static constexpr OpTraits kTraits = {.name = "L1Loss"};

  Tensor Compose(Inputs inputs) const {
    RequireAlike(kTraits.name, inputs);
    if (RowMeanOp<Distances>::Suits(inputs[0]))
      return Apply(RowMeanOp<Distances>{{Unary::kAbs}}, inputs);
    return MeanOfRows(Abs(inputs[0] - inputs[1]));
  }
};

struct HuberOp : HuberOptions {
  static constexpr OpTraits kTraits = {.name = "HuberLoss"};

  void Fields(FieldVisitor& visit) { visit("delta", delta); }
  Tensor Compose(Inputs inputs) const {
    RequireAlike(kTraits.name, inputs);
    Require(delta > 0, kTraits.name, "delta is ", delta, ", but must be positive");
    if (RowMeanOp<Distances>::Suits(inputs[0]))
      return Apply(RowMeanOp<Distances>{{Unary::kHuber, delta}}, inputs);
    return MeanOfRows(internal::Huber(inputs[0] - inputs[1], delta));
  }
};

struct Surprises {
  static constexpr std::string_view kName = "BinaryCrossEntropy";
  double positive_weight;

  // Writes (1 - `targets`) `to` - `positive_weight` `targets` `other`.
  template <class T>
  void Mix(View<const T> targets, const T* other, View<T> to) const {
    const auto mix = [weight = static_cast<T>(positive_weight)](T target, T no, T yes) {
      return (1 - target) * no - target * weight * yes;
    };
    using Source = simd::Source<T>;
    internal::MapPlane(to, false, mix, Source(targets), Source(to), Source(other, to.cols));
  }
  template <class T>
  void Values(View<const T> logits, View<const T> targets, View<T> to) const {
    const internal::ScratchMatrix<T> yes(to.rows, to.cols);
    simd::Map<T>(Unary::kSoftplus, logits, to);
    simd::Map<T>(Unary::kLogSigmoid, logits, yes.view);
    Mix(targets, yes.data(), to);
  }
  template <class T>
  void Slopes(int i, View<const T> logits, View<const T> targets, View<T> to) const {
    const internal::ScratchMatrix<T> room(to.rows, to.cols);
    const View<T> yes = room.view;
    const std::array<T, 2> factors = {-1, static_cast<T>(-positive_weight)};
    const simd::Source<T> minus = {&factors[0], 0, true};
    if (i == 0) {
      simd::Map<T>(Unary::kSigmoid, logits, to);
      simd::Zip<T>(Binary::kMultiply, logits, minus, yes, false);
      simd::Map<T>(Unary::kSigmoid, yes, yes);
      return Mix(targets, yes.data, to);
    }
    // The softplus of x is x less its log-sigmoid.
    simd::Map<T>(Unary::kLogSigmoid, logits, yes);
    simd::Zip<T>(Binary::kSubtract, yes, logits, to, false);
    simd::Zip<T>(Binary::kMultiply, yes, {&factors[1], 0, true}, to, true);
  }
};

struct BinaryCrossEntropyOp : BinaryCrossEntropyOptions {
  static constexpr OpTraits kTraits = {.name = "BinaryCrossEntropy"};

  void Fields(FieldVisitor& visit) { visit("positive_weight", positive_weight); }
  Tensor Compose(Inputs inputs) const {
    RequireAlike(kTraits.name, inputs);
    if (RowMeanOp<Surprises>::Suits(inputs[0]))
      return Apply(RowMeanOp<Surprises>{{positive_weight}}, inputs);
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
