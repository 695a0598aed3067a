#include "lode/ops/ctc.h"

#include <algorithm>
#include <cmath>

#include "lode/autograd/apply.h"
#include "lode/framework/memory.h"
#include "lode/framework/threads.h"
#include "lode/ops/probability.h"

namespace lode {
namespace {

using internal::FromLog;
using internal::InnerOffsets;
using internal::PoolVector;
using Labels = absl::Span<const int64_t>;

int64_t FramesNeeded(Labels target) {
  int64_t frames = std::ssize(target);
  for (size_t i = 1; i < target.size(); ++i) frames += target[i] == target[i - 1] ? 1 : 0;
  return frames;
}

// The alignments of one target. Its states are its labels, with a blank before, between and after.
template <class T, class N>
class Lattice {
 public:
  // Only a lattice that keeps every frame can give the gradient.
  Lattice(View<const T> logits, Labels target, int64_t blank, bool keep)
      : logits_(logits),
        target_(target),
        blank_(blank),
        states_(2 * std::ssize(target) + 1),
        kept_(keep ? logits.rows + 1 : 2),
        alpha_(kept_ * states_),
        odds_((keep ? logits.rows : 1) * logits.cols) {}

  // False if `N` has too little range.
  bool Forward() {
    Alpha(-1)[0] = FromLog<N>(0);
    for (int64_t t = 0; t < logits_.rows; ++t) {
      const double peak = internal::Peak(logits_[t], logits_.cols);
      double* odds = Odds(t);
      double sum = 0;
      for (int64_t c = 0; c < logits_.cols; ++c) sum += odds[c] = std::exp(logits_[t][c] - peak);
      log_probability_ -= std::log(sum);

      N* alpha = Alpha(t);
      std::fill_n(alpha, states_, N{});
      for (int64_t s = First(t); s < End(t); ++s) {
        const double log_odds = logits_[t][ClassOf(s)] - peak;
        if (!internal::IsSafeFactor<N>(log_odds)) return false;
        if constexpr (std::is_same_v<N, double>) {
          alpha[s] = Inflow(t, s) * odds[ClassOf(s)];
        } else {
          alpha[s] = Inflow(t, s) * N{log_odds};
        }
      }
      if (!internal::Rescale(alpha + First(t), End(t) - First(t), log_probability_)) return false;
    }
    return true;
  }

  double loss() const { return 0 - log_probability_; }

  // The gradient is the softmax less each class's posterior. Posteriors pass back from frame to
  // frame in proportion to the forward sums, so they stay between 0 and 1.
  void Backward(double scale, GradientView<T> to, int64_t first_row) {
    PoolVector<N> posterior(Alpha(logits_.rows - 1), Alpha(logits_.rows - 1) + states_);
    PoolVector<N> earlier(states_);
    for (int64_t t = logits_.rows - 1; t >= 0; --t) {
      double* row = Odds(t);
      double sum = 0;
      for (int64_t c = 0; c < logits_.cols; ++c) sum += row[c];
      std::fill(earlier.begin(), earlier.end(), N{});
      const N* before = Alpha(t - 1);
      for (int64_t s = First(t); s < End(t); ++s) {
        row[ClassOf(s)] -= sum * internal::ValueOf(posterior[s]);
        const N share = internal::Share(posterior[s], Inflow(t, s));
        for (int64_t from = Source(s); from <= s; ++from) earlier[from] += share * before[from];
      }
      posterior.swap(earlier);
      const double factor = scale / sum;
      for (int64_t c = 0; c < logits_.cols; ++c) {
        to.Put(first_row + t, c, static_cast<T>(row[c] * factor));
      }
    }
  }

 private:
  int64_t ClassOf(int64_t s) const { return s % 2 == 0 ? blank_ : target_[s / 2]; }
  // The first state that leads to `s`. A blank can be skipped only between different labels.
  int64_t Source(int64_t s) const {
    const bool skips = s % 2 == 1 && s > 1 && target_[s / 2] != target_[s / 2 - 1];
    return std::max<int64_t>(s - (skips ? 2 : 1), 0);
  }
  // The states that frame `t` can have reached, and can still finish from.
  int64_t First(int64_t t) const { return std::max<int64_t>(states_ - 2 * (logits_.rows - t), 0); }
  int64_t End(int64_t t) const { return std::min(states_, 2 * t + 2); }

  N Inflow(int64_t t, int64_t s) {
    const N* before = Alpha(t - 1);
    N sum = before[s];
    for (int64_t from = Source(s); from < s; ++from) sum += before[from];
    return sum;
  }
  N* Alpha(int64_t t) { return &alpha_[(kept_ == 2 ? (t + 1) & 1 : t + 1) * states_]; }
  double* Odds(int64_t t) { return &odds_[kept_ == 2 ? 0 : t * logits_.cols]; }

  View<const T> logits_;
  Labels target_;
  int64_t blank_;
  int64_t states_;
  int64_t kept_;
  PoolVector<N> alpha_;
  PoolVector<double> odds_;  // The softmax before it is normalised.
  double log_probability_ = 0;
};

struct CtcLossOp {
  static constexpr OpTraits kTraits = {.name = "CtcLoss", .reads_outputs = {}};
  int64_t blank;
  bool skip;

  void Infer(Rule& rule) const {
    rule.PerSequence({0, 1});
    internal::RequirePaired(kTraits.name, rule.lod(0), rule.lod(1));
    rule.Output({InnerOffsets(rule.lod(0)).size() - 1}, internal::OuterLevels(rule.lod(0)));
  }

  // Calls `solved(i, lattice)` for each sequence that has enough frames.
  template <class T, class Solved>
  void Solve(const Kernel<T>& k, bool keep, const Solved& solved) const {
    const Labels frames = InnerOffsets(k.lod(0));
    const Labels labels = InnerOffsets(k.lod(1));
    const View<const T> logits = k.in(0);
    const int64_t count = std::ssize(frames) - 1;
    const int64_t cycles = 30 * (logits.cols + 2 * labels.back() / (count + 1));
    ParallelForEach(count, cycles * (1 + logits.rows / (count + 1)), [&](int64_t i) {
      const Labels target(k.ids(1).data + labels[i], labels[i + 1] - labels[i]);
      for (int64_t at = 0; at < std::ssize(target); ++at) {
        k.Require(target[at] >= 0 && target[at] < logits.cols && target[at] != blank, "label ",
                  target[at], " at position ", at, " of sequence ", i,
                  target[at] == blank ? " is the blank, among " : " is out of range for ",
                  logits.cols, " classes");
      }
      const View<const T> own = logits.Rows(frames[i], frames[i + 1]);
      const int64_t needed = FramesNeeded(target);
      k.Require(skip || own.rows >= needed, "sequence ", i, " has ", own.rows,
                " frames, but its target needs ", needed,
                "; give it more frames, or set the option skipped");
      if (own.rows < needed) return;
      internal::WithEnoughRange([&]<class N>() {
        Lattice<T, N> lattice(own, target, blank, keep);
        if (!lattice.Forward()) return false;
        solved(i, lattice);
        return true;
      });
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
    Solve(k, true, [&](int64_t i, auto& lattice) {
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

void internal::RequireCtcLogits(std::string_view who, const Tensor& logits, int64_t blank) {
  RequireScores(who, "the logits", logits);
  Require(blank >= 0 && blank < logits.dim(1), who, "the blank ", blank, " is out of range for ",
          logits.dim(1), " classes");
}

Tensor CtcLoss(const Tensor& logits, const Tensor& targets, const CtcOptions& options) {
  internal::RequireCtcLogits("CtcLoss", logits, options.blank);
  internal::RequireLabels("CtcLoss", "the targets", targets);
  Tensor losses = Apply(CtcLossOp{options.blank, options.skipped != nullptr}, {logits, targets});
  if (options.skipped != nullptr) *options.skipped = CountTooShort(logits, targets);
  return losses;
}

}  // namespace lode
