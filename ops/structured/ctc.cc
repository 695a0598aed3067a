#include "lode/ops/ctc.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/framework/memory.h"
#include "lode/framework/threads.h"
#include "lode/ops/simd/reduce.h"
#include "lode/ops/structured/operands.h"
#include "lode/ops/structured/probability.h"

namespace lode {
namespace {

namespace simd = internal::simd;
using internal::InnerOffsets;
using internal::PoolVector;
using internal::Wide;
using Labels = absl::Span<const int64_t>;

int64_t FramesNeeded(Labels target) {
  int64_t frames = std::ssize(target);
  for (size_t i = 1; i < target.size(); ++i) frames += target[i] == target[i - 1] ? 1 : 0;
  return frames;
}

// The alignments of one target. Its states are its labels, with a blank before, between and after.
template <class T>
class CtcLattice {
 public:
  // Takes the forward sums. Only a lattice that will `keep` every frame can give the gradient.
  CtcLattice(View<const T> logits, Labels target, int64_t blank, bool keep)
      : logits_(logits),
        classes_(target.begin(), target.end()),
        states_(2 * target.size() + 1),
        stride_(keep ? std::ssize(states_) : 0),
        inflows_(logits.rows * stride_ + std::ssize(states_)),
        softmaxes_(logits.rows) {
    classes_.push_back(blank);
    std::ranges::sort(classes_);
    classes_.erase(std::unique(classes_.begin(), classes_.end()), classes_.end());
    for (size_t s = 0; s < states_.size(); ++s) {
      const int64_t own = s % 2 == 0 ? blank : target[s / 2];
      const bool skips = s % 2 == 1 && s > 1 && own != target[s / 2 - 1];
      states_[s] = {std::ranges::lower_bound(classes_, own) - classes_.begin(),
                    skips ? 0 : internal::kLogZero};
    }
    Forward();
  }

  // Rounding must not take a certain target's loss below 0.
  double loss() const { return log_probability_ >= 0 ? 0 : -log_probability_; }

  // The gradient is the softmax less each class's posterior. Posteriors pass back from frame to
  // frame in proportion to the forward sums, so they stay between 0 and 1.
  void Backward(double scale, GradientView<T> to, int64_t first_row) const {
    PoolVector<double> room(kBefore + states_.size());
    double* const posterior = &room[kBefore];
    PoolVector<double> by_class(classes_.size());
    posterior[states_.size() - 1] = 1;
    for (int64_t t = logits_.rows; t >= 0; --t) {
      std::ranges::fill(by_class, 0);
      for (int64_t s = First(t), end = End(t); s < end; ++s) {
        const auto [stay, step, skip] = inflows_[t * stride_ + s];
        by_class[states_[s].slot] += posterior[s];
        const double unit = posterior[s] / (double{stay} + step + skip + kTiny);
        posterior[s - 2] += unit * skip;
        posterior[s - 1] += unit * step;
        posterior[s] = unit * stay;
      }
      if (t == logits_.rows) continue;
      T* row = to[first_row + t];
      const auto [shift, sum] = softmaxes_[t];
      simd::PutExp<T>(logits_[t], logits_.cols, shift, static_cast<T>(scale / sum), 0, row,
                      to.add());
      for (size_t i = 0; i < classes_.size(); ++i) {
        row[classes_[i]] = static_cast<T>(row[classes_[i]] - scale * by_class[i]);
      }
    }
  }

 private:
  struct State {
    int64_t slot;  // Its class's place in `classes_`.
    // The logarithm of 1 or 0: a blank can be skipped only between different labels.
    double skip;
  };
  // What comes to a state from itself and the two before it, up to a common factor.
  using Inflow = std::array<T, 3>;

  static constexpr int64_t kBefore = 2;  // Room for the sources of the first states.
  // Lost in a sum of inflows, which is 0 or at least 1, but makes 0 / 0 into 0.
  static constexpr double kTiny = 1e-30;

  // The states that frame `t` can have reached, and can still finish from. After the last frame
  // comes one that only the last state can fill.
  int64_t First(int64_t t) const {
    return std::clamp<int64_t>(std::ssize(states_) - 2 * (logits_.rows - t), 0, End(t) - 1);
  }
  int64_t End(int64_t t) const { return std::min(std::ssize(states_), 2 * t + 2); }

  void Forward() {
    PoolVector<Wide> room(kBefore + states_.size());
    Wide* const alpha = &room[kBefore];
    PoolVector<Wide> odds(classes_.size());
    const auto inflow = [&](int64_t t, int64_t s) -> Wide {
      const Wide far = {alpha[s - 2].mantissa, alpha[s - 2].exponent + states_[s].skip};
      const double top = std::max(std::max(alpha[s].exponent, alpha[s - 1].exponent),
                                  std::max(far.exponent, simd::kLeastExponent));
      const double stay = internal::Under(alpha[s], top);
      const double step = internal::Under(alpha[s - 1], top);
      const double skip = internal::Under(far, top);
      inflows_[t * stride_ + s] = {static_cast<T>(stay), static_cast<T>(step),
                                   static_cast<T>(skip)};
      return {stay + step + skip, top};
    };
    alpha[0] = {1, 0};
    for (int64_t t = 0; t < logits_.rows; ++t) {
      const auto [shift, sum] = softmaxes_[t] = simd::SumExp(logits_[t], logits_.cols);
      for (size_t i = 0; i < classes_.size(); ++i) {
        odds[i] = internal::WideFromLog(double{logits_[t][classes_[i]]} - shift);
      }
      const int64_t first = First(t);
      for (int64_t s = End(t) - 1; s >= first; --s) {
        alpha[s] = internal::Times(inflow(t, s), odds[states_[s].slot]);
      }
      log_probability_ += internal::Rescale(alpha + first, End(t) - first) - std::log(double{sum});
    }
    log_probability_ += internal::LogOf(inflow(logits_.rows, std::ssize(states_) - 1));
  }

  View<const T> logits_;
  std::vector<int64_t> classes_;  // Those that the states have, each once.
  PoolVector<State> states_;
  int64_t stride_;
  internal::Scratch<Inflow> inflows_;
  internal::Scratch<simd::ExpSum<T>> softmaxes_;
  double log_probability_ = 0;
};

struct CtcLossOp {
  static constexpr OpTraits kTraits = {.name = "CtcLoss", .reads_outputs = {}};
  int64_t blank = 0;
  bool skip = false;

  void Fields(FieldVisitor& visit) {
    visit("blank", blank);
    visit("skip", skip);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    rule.PerSequence({0, 1});
    internal::RequireCtcLogits(kTraits.name, internal::TypeOf(rule, 0), blank);
    internal::RequireLabels(kTraits.name, "the targets", internal::TypeOf(rule, 1));
    internal::RequirePaired(rule, rule.lod(0), rule.lod(1));
    rule.Output({InnerOffsets(rule.lod(0)).size() - 1}, internal::OuterLevels(rule.lod(0)));
  }

  // Calls `solved(i, lattice)` for each sequence that has enough frames.
  template <class T, class Solved>
  void Solve(const Kernel<T>& k, bool keep, const Solved& solved) const {
    const Labels frames = InnerOffsets(k.lod(0));
    const Labels labels = InnerOffsets(k.lod(1));
    const View<const T> logits = k.in(0);
    const int64_t count = std::ssize(frames) - 1;
    const int64_t cycles = 100 + 2 * logits.cols + 50 * labels.back() / (count + 1);
    ParallelForEach(count, cycles * (1 + logits.rows / (count + 1)), [&](int64_t i) {
      const Labels target(k.ids(1).data + labels[i], labels[i + 1] - labels[i]);
      internal::RequireTarget(kTraits.name, target, i, logits.cols, blank);
      const View<const T> own = logits.Rows(frames[i], frames[i + 1]);
      const int64_t needed = FramesNeeded(target);
      k.Require(skip || own.rows >= needed, "sequence ", i, " has ", own.rows,
                " frames, but its target needs ", needed,
                "; give it more frames, or set the option skipped");
      if (own.rows < needed) return;
      solved(i, CtcLattice<T>(own, target, blank, keep));
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    k.out().Fill(0);
    Solve(k, false,
          [&](int64_t i, const auto& lattice) { *k.out()[i] = static_cast<T>(lattice.loss()); });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const GradientView<T> to = k.din(0);
    if (!to) return;
    if (skip) to.Zeroed();
    Solve(k, true, [&](int64_t i, const auto& lattice) {
      lattice.Backward(*k.dout()[i], to, InnerOffsets(k.lod(0))[i]);
    });
  }
};

int64_t CountTooShort(const Tensor& logits, const Tensor& targets) {
  const Labels frames = InnerOffsets(logits.lod());
  const Labels labels = InnerOffsets(targets.lod());
  int64_t count = 0;
  for (size_t i = 0; i + 1 < frames.size(); ++i) {
    const Labels target = targets.data<int64_t>().subspan(labels[i], labels[i + 1] - labels[i]);
    count += frames[i + 1] - frames[i] < FramesNeeded(target) ? 1 : 0;
  }
  return count;
}

}  // namespace

void internal::RequireTarget(std::string_view who, absl::Span<const int64_t> target,
                             int64_t sequence, int64_t classes, int64_t blank) {
  for (int64_t at = 0; at < std::ssize(target); ++at) {
    Require(target[at] >= 0 && target[at] < classes && target[at] != blank, who, "label ",
            target[at], " at position ", at, " of sequence ", sequence,
            target[at] == blank ? " is the blank, among " : " is out of range for ", classes,
            " classes");
  }
}

void internal::RequireCtcLogits(std::string_view who, const TensorType& logits, int64_t blank) {
  RequireScores(who, "the logits", logits);
  const int64_t classes = logits.shape[1];
  Require(blank >= 0 && (blank < classes || classes == Rule::kUnknown), who, "the blank ", blank,
          " is out of range for ", classes, " classes");
}

void internal::RequireCtcLogits(std::string_view who, const Tensor& logits, int64_t blank) {
  Require(logits.defined(), who, "the logits is undefined");
  RequireCtcLogits(who, Access::Type(logits), blank);
}

Tensor CtcLoss(const Tensor& logits, const Tensor& targets, const CtcOptions& options) {
  Tensor losses = Apply(CtcLossOp{options.blank, options.skipped != nullptr}, {logits, targets});
  if (options.skipped != nullptr) *options.skipped = CountTooShort(logits, targets);
  return losses;
}

}  // namespace lode
