#include "lode/ops/cross_entropy.h"

#include <cmath>
#include <limits>

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/compare.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/layout.h"
#include "lode/ops/reduce.h"
#include "lode/ops/select.h"
#include "lode/ops/simd/binary.h"
#include "lode/ops/simd/reduce.h"
#include "lode/ops/softmax.h"

namespace lode {
namespace {

namespace simd = internal::simd;

// Operands: logits, labels and perhaps class weights. Of the softmax it saves only each row's
// `ExpSum`. The loss is the sum over classes of weight * target * surprise.
struct CrossEntropyOp {
  static constexpr OpTraits kTraits = {.name = "CrossEntropy", .reads_outputs = {1}};
  std::optional<int64_t> ignore_index;
  double smoothing = 0;

  void Fields(FieldVisitor& visit) {
    visit("ignore_index", ignore_index);
    visit("smoothing", smoothing);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 3);
    const LoD& lod = rule.Rowwise({0, 1});
    rule.SameDType({0, 2});
    rule.RequireIds(1, "the labels");
    const Shape& logits = rule.shape(0);
    rule.Require(logits.rank() == 2 && rule.shape(1).rank() == 1,
                 "needs logits [N, classes] and labels [N], but they are ", logits, " and ",
                 rule.shape(1));
    if (rule.size() > 2) {
      rule.Require(rule.Same(rule.shape(2), Shape{logits[1]}), "class_weights is ", rule.shape(2),
                   ", but there are ", logits[1], " classes");
    }
    rule.Require(smoothing >= 0 && smoothing <= 1, "label_smoothing is ", smoothing,
                 ", not between 0 and 1");
    rule.Output({logits[0]}, lod);
    rule.Saved({logits[0], 2});
  }

  template <class T>
  static double Weight(const Kernel<T>& k, int64_t label) {
    return k.size() > 2 ? k.in(2).data[label] : 1;
  }

  // The sum of the weights, which only smoothing needs.
  template <class T>
  double TotalWeight(const Kernel<T>& k) const {
    const int64_t classes = k.in(0).cols;
    return k.size() > 2 && smoothing > 0 ? simd::Sum(k.in(2).data, classes)
                                         : static_cast<double>(classes);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const View<const T> x = k.in(0);
    const double spread = smoothing / static_cast<double>(x.cols);
    ParallelForEach(x.rows, 2 * x.cols + 200, [&](int64_t r) {
      const int64_t label = *k.ids(1)[r];
      if (label == ignore_index) {
        *k.out()[r] = k.out(1)[r][0] = k.out(1)[r][1] = 0;
        return;
      }
      k.Require(label >= 0 && label < x.cols, "the label ", label, " in row ", r,
                " is out of range for ", x.cols, " classes; set ignore_index to leave a label out");
      const auto [shift, sum] = simd::SumExp(x[r], x.cols);
      k.out(1)[r][0] = shift;
      k.out(1)[r][1] = sum;
      const double total = shift + std::log(static_cast<double>(sum));
      double loss = (1 - smoothing) * Weight(k, label) * (total - x[r][label]);
      if (smoothing > 0 && k.size() > 2) {
        for (int64_t c = 0; c < x.cols; ++c) loss += spread * Weight(k, c) * (total - x[r][c]);
      } else if (smoothing > 0) {
        loss += smoothing * total - spread * simd::Sum(x[r], x.cols);
      }
      *k.out()[r] = static_cast<T>(loss);
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (k.size() > 2 && k.din(2)) WeightGradient(k);
    const GradientView<T> dx = k.din(0);
    if (!dx) return;
    const double spread = smoothing / static_cast<double>(dx.cols);
    const double spread_weight = spread * TotalWeight(k);
    ParallelForEach(dx.rows, 2 * dx.cols + 200, [&](int64_t r) {
      const int64_t label = *k.ids(1)[r];
      if (label == ignore_index) {
        if (!dx.add()) dx.Rows(r, r + 1).Fill(0);
        return;
      }
      const double dy = *k.dout()[r];
      const double own = (1 - smoothing) * Weight(k, label);
      const auto scale = static_cast<T>(dy * (own + spread_weight) / k.out(1)[r][1]);
      const auto even = static_cast<T>(-dy * spread);
      simd::PutExp<T>(k.in(0)[r], dx.cols, k.out(1)[r][0], scale, k.size() > 2 ? 0 : even, dx[r],
                      dx.add());
      if (smoothing > 0 && k.size() > 2) {
        simd::Zip<T>(simd::Binary::kMultiply, {k.in(2).data, 0}, {&even, 0, true},
                     dx.Rows(r, r + 1), true);
      }
      dx[r][label] -= static_cast<T>(dy * own);
    });
  }

  template <class T>
  void WeightGradient(const Kernel<T>& k) const {
    const View<const T> x = k.in(0);
    T* dw = k.din(2).Zeroed().data;
    const double spread = smoothing / static_cast<double>(x.cols);
    for (int64_t r = 0; r < x.rows; ++r) {
      const int64_t label = *k.ids(1)[r];
      if (label == ignore_index) continue;
      const double total = k.out(1)[r][0] + std::log(static_cast<double>(k.out(1)[r][1]));
      const auto give = [&](int64_t c, double target) {
        dw[c] += static_cast<T>(*k.dout()[r] * target * (total - x[r][c]));
      };
      give(label, 1 - smoothing);
      for (int64_t c = 0; smoothing > 0 && c < x.cols; ++c) give(c, spread);
    }
  }

  Tensor Tangent(const Tangents& t) const {
    Tensor terms;  // Of weight * surprise, for each class.
    if (t.changes(0)) {
      terms = Sum(Softmax(t.in(0)) * t.din(0), 1, {.keep_axis = true}) - t.din(0);
      if (t.size() > 2) terms = terms * t.in(2);
    }
    if (t.changes(2)) terms = internal::Plus(terms, LogSoftmax(t.in(0)) * -t.din(2));
    const Tensor ignored =
        ignore_index ? Equal(t.in(1), Tensor::From<int64_t>({*ignore_index}, {})) : Tensor();
    const Tensor labels = ignore_index ? Where(ignored, 0, t.in(1)) : t.in(1);
    Tensor sum = Squeeze(GatherAlong(terms, Unsqueeze(labels, 1)), 1);
    if (smoothing > 0) sum = (1 - smoothing) * sum + smoothing * Mean(terms, 1);
    return ignore_index ? Where(ignored, 0, sum) : sum;
  }
};

// `labels` has a probability for each class.
Tensor SoftCrossEntropy(const Tensor& logits, Tensor labels, const CrossEntropyOptions& options) {
  internal::Verdict verdict;
  const Tensor inputs[] = {logits, labels};
  Rule rule(CrossEntropyOp::kTraits.name, inputs, verdict);
  rule.AllowUnknown();
  const Shape& shape = rule.shape(0);
  rule.Require(
      shape.rank() == 2 && rule.shape(1).rank() == 2 && rule.Same(shape[1], rule.shape(1)[1]),
      "needs logits [N, classes] and labels that are int64 [N] or probabilities "
      "[N, classes], but they are ",
      shape, " and ", labels.dtype(), " ", rule.shape(1));
  rule.Rowwise({0, 1});
  rule.SameDType({0, 1});
  rule.Require(!options.ignore_index,
               "ignore_index needs int64 labels; to leave a row out, give it probabilities of 0");
  const double smoothing = options.label_smoothing;
  rule.Require(smoothing >= 0 && smoothing <= 1, "label_smoothing is ", smoothing,
               ", not between 0 and 1");
  if (smoothing > 0)
    labels = labels * (1 - smoothing) + smoothing / static_cast<double>(logits.dim(1));
  if (const Tensor& weights = options.class_weights; weights.defined()) {
    rule.Require(weights.shape() == Shape{logits.dim(1)}, "class_weights is ", weights.shape(),
                 ", but there are ", logits.dim(1), " classes");
    labels = labels * weights;
  }
  // A class that a logit of -infinity rules out costs nothing if its probability is 0.
  const double lowest = logits.dtype() == DType::kFloat32 ? std::numeric_limits<float>::lowest()
                                                          : std::numeric_limits<double>::lowest();
  return -Sum(labels * Maximum(LogSoftmax(logits), lowest), 1);
}

}  // namespace

Tensor CrossEntropy(const Tensor& logits, const Tensor& labels,
                    const CrossEntropyOptions& options) {
  if (logits.defined() && labels.defined() && internal::IsFloat(labels.dtype()))
    return SoftCrossEntropy(logits, labels, options);
  const CrossEntropyOp op = {options.ignore_index, options.label_smoothing};
  if (!options.class_weights.defined()) return Apply(op, {logits, labels});
  return Apply(op, {logits, labels, options.class_weights});
}

}  // namespace lode
