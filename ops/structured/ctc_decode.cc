#include <algorithm>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/framework/float_mode.h"
#include "lode/framework/threads.h"
#include "lode/framework/view.h"
#include "lode/ops/ctc.h"
#include "lode/ops/frame_decoders.h"
#include "lode/ops/structured/log_space.h"
#include "lode/ops/structured/operands.h"
#include "lode/ops/structured/probability.h"

namespace lode {
namespace {

using internal::kLogZero;
using internal::Path;

// The search of a `CtcDecoder` for a sequence that is all there: only the width drops a guess, and
// even a width of 1 sums its alignments.
class WholeCtcSearch : public CtcDecoder {
 public:
  WholeCtcSearch(int64_t classes, const CtcBeamOptions& options)
      : CtcDecoder(classes, {.blank = options.blank, .width = options.width, .margin = -kLogZero}) {
    settles_ = false;
    greedy_ = false;
  }

  template <class T>
  std::vector<Path> Run(View<const T> logits, int64_t n_best, int64_t sequence) {
    std::vector<double> frame;
    for (int64_t t = 0; t < logits.rows; ++t) {
      internal::Require(internal::FindLogSoftmax(logits[t], logits.cols, frame), "CtcBeamSearch",
                        "frame ", t, " of sequence ", sequence, " has no finite softmax");
      Advance(frame);
    }
    std::vector<Path> paths;
    for (const Guess& guess : absl::MakeSpan(beam_).subspan(0, n_best)) {
      const absl::Span<const int64_t> labels = tree_.Spell(guess.labels);
      paths.push_back({{labels.begin(), labels.end()}, guess.score});
    }
    return paths;
  }
};

struct GreedyOp {
  static constexpr OpTraits kTraits = {.name = "CtcGreedyDecode", .constant = Operands::All()};
  int64_t blank = 0;

  void Fields(FieldVisitor& visit) { visit("blank", blank); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.PerSequence({0});
    internal::RequireCtcLogits(kTraits.name, internal::TypeOf(rule, 0), blank);
    rule.Result({Rule::kUnknown}, rule.lod(0), DType::kInt64);
  }

  Tensor Expand(absl::Span<const Tensor> inputs) const {
    const Tensor& logits = inputs[0];
    const absl::Span<const int64_t> frames = internal::InnerOffsets(logits.lod());
    std::vector<std::vector<int64_t>> labels(frames.size() - 1);
    internal::WithFloat(logits.dtype(), [&]<class T>() {
      const View<const T> all = internal::ScoresOf<T>(logits);
      ParallelForEach(std::ssize(labels), 2 * all.size() / std::ssize(frames), [&](int64_t i) {
        int64_t previous = blank;
        for (int64_t t = frames[i]; t < frames[i + 1]; ++t) {
          const int64_t best = std::max_element(all[t], all[t] + all.cols) - all[t];
          if (std::exchange(previous, best) != best && best != blank) labels[i].push_back(best);
        }
      });
    });
    const Tensor flat = Ragged<int64_t>(labels);
    return flat.WithLoD(internal::OuterLevels(logits.lod()).Nest(flat.lod()));
  }
};

struct BeamSearchOp {
  static constexpr OpTraits kTraits = {.name = "CtcBeamSearch", .constant = Operands::All()};
  CtcBeamOptions options;

  void Fields(FieldVisitor& visit) {
    visit("blank", options.blank);
    visit("width", options.width);
    visit("n_best", options.n_best);
    internal::RequireSavable(kTraits.name, options.width);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.PerSequence({0});
    internal::RequireCtcLogits(kTraits.name, internal::TypeOf(rule, 0), options.blank);
    rule.Require(options.n_best >= 1 && options.n_best <= options.width, "n_best ", options.n_best,
                 " is not between 1 and the width, ", options.width);
    internal::ResultsAreHypotheses(rule);
  }

  std::vector<Tensor> Expand(absl::Span<const Tensor> inputs) const {
    const Tensor& logits = inputs[0];
    const absl::Span<const int64_t> frames = internal::InnerOffsets(logits.lod());
    std::vector<std::vector<Path>> paths(frames.size() - 1);
    const internal::FloatMode mode;
    internal::WithFloat(logits.dtype(), [&]<class T>() {
      const View<const T> all = internal::ScoresOf<T>(logits);
      ParallelForEach(std::ssize(paths), 200 * all.size() / std::ssize(frames), [&](int64_t i) {
        WholeCtcSearch search(all.cols, options);
        paths[i] = search.Run(all.Rows(frames[i], frames[i + 1]), options.n_best, i);
      });
    });
    const Hypotheses best = internal::PackPaths(paths, logits);
    return {best.tokens, best.scores};
  }
};

}  // namespace

Tensor CtcGreedyDecode(const Tensor& logits, int64_t blank) {
  return Apply(GreedyOp{blank}, {logits});
}

Hypotheses CtcBeamSearch(const Tensor& logits, const CtcBeamOptions& options) {
  const std::vector<Tensor> best = ApplyAll(BeamSearchOp{options}, {logits});
  return {best[0], best[1]};
}

}  // namespace lode
