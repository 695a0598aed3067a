#include "lode/ops/alignment.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/framework/memory.h"
#include "lode/framework/threads.h"
#include "lode/ops/paths.h"
#include "lode/ops/structured/operands.h"
#include "lode/ops/structured/probability.h"

namespace lode {
namespace {

using internal::kLogZero;
using Ids = absl::Span<const int64_t>;
using Span = std::array<int64_t, 2>;

// Viterbi's search, whose states are the labels with a blank before, between and after. It needs no
// softmax, which would shift every alignment alike. Scores are kept for one frame in every
// `stretch`, and the steps between are found again, so memory follows the root of the frames.
template <class T>
class Aligner {
 public:
  Aligner(View<const T> logits, Ids target, int64_t blank)
      : logits_(logits), target_(target), blank_(blank), states_(2 * std::ssize(target) + 1) {}

  // Fills in each label's span, and says whether there is an alignment.
  bool Run(absl::Span<Span> spans) const {
    const int64_t stretch = 1 + std::llround(std::sqrt(8 * static_cast<double>(logits_.rows)));
    const Scratch<uint8_t> steps(stretch * states_);
    std::vector<double> scores(states_, kLogZero);
    scores[0] = 0;
    std::vector<std::vector<double>> kept;
    for (int64_t t = 0; t < logits_.rows; ++t) {
      if (t % stretch == 0) kept.push_back(scores);
      Advance(t, scores, steps.data());
    }
    int64_t s = states_ - 1;
    if (s > 0 && scores[s - 1] > scores[s]) --s;
    if (!std::isfinite(scores[s])) return false;
    for (int64_t end = logits_.rows; !kept.empty(); kept.pop_back()) {
      const int64_t begin = (std::ssize(kept) - 1) * stretch;
      for (int64_t t = begin; t < end; ++t) Advance(t, kept.back(), &steps[(t - begin) * states_]);
      for (int64_t t = end - 1; t >= begin; --t) {
        if (s % 2 == 1) spans[s / 2] = {t, std::max(spans[s / 2][1], t + 1)};
        s -= steps[(t - begin) * states_ + s];
      }
      end = begin;
    }
    return true;
  }

 private:
  // Takes in frame `t`, and notes how many states back each one's best source lies.
  void Advance(int64_t t, std::vector<double>& scores, uint8_t* steps) const {
    for (int64_t s = states_ - 1; s >= 0; --s) {
      const bool skips = s % 2 == 1 && s > 1 && target_[s / 2] != target_[s / 2 - 1];
      uint8_t step = s > 0 && scores[s - 1] > scores[s] ? 1 : 0;
      if (skips && scores[s - 2] > scores[s - step]) step = 2;
      steps[s] = step;
      scores[s] = scores[s - step] + logits_[t][s % 2 == 0 ? blank_ : target_[s / 2]];
    }
  }

  View<const T> logits_;
  Ids target_;
  int64_t blank_;
  int64_t states_;
};

struct CtcAlignOp {
  static constexpr OpTraits kTraits = {.name = "CtcAlign"};
  int64_t blank = 0;

  void Fields(FieldVisitor& visit) { visit("blank", blank); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    rule.PerSequence({0, 1});
    internal::RequireCtcLogits(kTraits.name, internal::TypeOf(rule, 0), blank);
    internal::RequireLabels(kTraits.name, "the targets", internal::TypeOf(rule, 1));
    const int levels = rule.lod(0).levels();
    const int own = rule.lod(1).levels();
    rule.Require(own == levels || own == levels + 1, "the targets have ", own,
                 " LoD levels, but must have the logits' ", levels, ", or one more");
    const LoD lod = rule.lod(1).Outer(levels);
    internal::RequirePaired(rule, rule.lod(0), lod);
    rule.Output({lod.rows(), 2}, lod, DType::kInt64);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const Ids frames = k.lod(0).Offsets(-1);
    const Ids words = k.out_lod().Offsets(-1);
    const bool spelled = k.lod(1).levels() > k.lod(0).levels();
    const auto start_of = [&](int64_t word) { return spelled ? k.lod(1).Offsets(-1)[word] : word; };
    const View<const T> logits = k.in(0);
    ParallelForEach(std::ssize(frames) - 1, 200 * logits.rows / std::ssize(frames), [&](int64_t i) {
      const int64_t first = start_of(words[i]);
      const Ids target(k.ids(1).data + first, start_of(words[i + 1]) - first);
      internal::RequireTarget(kTraits.name, target, i, logits.cols, blank);
      std::vector<Span> spans(target.size());
      const Aligner<T> aligner(logits.Rows(frames[i], frames[i + 1]), target, blank);
      k.Require(aligner.Run(absl::MakeSpan(spans)), "sequence ", i, " has no alignment of its ",
                target.size(), " labels with its ", frames[i + 1] - frames[i],
                " frames; they are too few, or their scores are not finite");
      for (int64_t word = words[i]; word < words[i + 1]; ++word) {
        const int64_t begin = start_of(word) - first;
        const int64_t end = start_of(word + 1) - first;
        k.out_ids()[word][1] = end > 0 ? spans[end - 1][1] : 0;
        k.out_ids()[word][0] = begin < end ? spans[begin][0] : k.out_ids()[word][1];
      }
    });
  }
};

}  // namespace

Tensor CtcAlign(const Tensor& logits, const Tensor& targets, int64_t blank) {
  return Apply(CtcAlignOp{blank}, {logits, targets});
}

}  // namespace lode
