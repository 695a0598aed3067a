#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/framework/float_mode.h"
#include "lode/framework/threads.h"
#include "lode/framework/view.h"
#include "lode/ops/ctc.h"
#include "lode/ops/structured/log_space.h"
#include "lode/ops/structured/operands.h"
#include "lode/ops/structured/probability.h"

namespace lode {
namespace {

using internal::kLogZero;
using internal::Path;

// A number that is not negative, held as its logarithm. It starts as 0.
struct LogNumber {
  double log = kLogZero;

  friend LogNumber operator+(LogNumber a, LogNumber b) { return {internal::LogAdd(a.log, b.log)}; }
  friend LogNumber operator*(LogNumber a, LogNumber b) { return {a.log + b.log}; }
  LogNumber& operator+=(LogNumber other) { return *this = *this + other; }
};

// The best prefixes of one sequence, frame by frame.
class PrefixBeam {
 public:
  explicit PrefixBeam(const CtcBeamOptions& options) : options_(options) {}

  // Candidate `b * classes + c` is prefix b followed by c or, for the blank, prefix b unchanged.
  void Advance(const std::vector<LogNumber>& frame) {
    const int64_t classes = std::ssize(frame);
    std::vector<Prefix> candidates(beam_.size() * classes);
    std::map<int64_t, int64_t> place;
    for (int64_t b = 0; b < std::ssize(beam_); ++b) {
      const Prefix& prefix = beam_[b];
      const int64_t last = nodes_[prefix.node].label;
      const LogNumber total = prefix.total();
      place[prefix.node] = b;
      for (int64_t c = 0; c < classes; ++c) {
        candidates[b * classes + c] = {
            prefix.node, {}, (c == last ? prefix.blank : total) * frame[c]};
      }
      candidates[b * classes + options_.blank] = {
          prefix.node, total * frame[options_.blank],
          last < 0 ? LogNumber{} : prefix.label * frame[last]};
    }
    for (int64_t b = 0; b < std::ssize(beam_); ++b) {
      const Node& node = nodes_[beam_[b].node];
      const auto parent = place.find(node.parent);
      if (parent == place.end()) continue;
      candidates[b * classes + options_.blank].label +=
          std::exchange(candidates[parent->second * classes + node.label].label, {});
    }
    Keep(candidates, classes);
  }

  std::vector<Path> Best() const {
    std::vector<Path> paths;
    for (const Prefix& prefix : absl::MakeSpan(beam_).subspan(0, options_.n_best)) {
      Path& path = paths.emplace_back(Path{{}, prefix.total().log});
      for (int64_t at = prefix.node; at > 0; at = nodes_[at].parent) {
        path.labels.push_back(nodes_[at].label);
      }
      std::ranges::reverse(path.labels);
    }
    return paths;
  }

 private:
  // Prefixes form a tree, with one node for each.
  struct Node {
    int64_t parent;
    int64_t label;
  };
  // The probability of a prefix's alignments that end in a blank, and in its last label.
  struct Prefix {
    int64_t node = 0;
    LogNumber blank;
    LogNumber label;
    LogNumber total() const { return blank + label; }
  };

  void Keep(const std::vector<Prefix>& candidates, int64_t classes) {
    std::vector<std::pair<double, int64_t>> costs;
    for (int64_t i = 0; i < std::ssize(candidates); ++i) {
      const double log = candidates[i].total().log;
      if (log != kLogZero) costs.emplace_back(-log, i);
    }
    const int64_t kept = std::min<int64_t>(options_.width, std::ssize(costs));
    std::partial_sort(costs.begin(), costs.begin() + kept, costs.end());
    beam_.clear();
    for (const auto& [cost, i] : absl::MakeSpan(costs).first(kept)) {
      Prefix& prefix = beam_.emplace_back(candidates[i]);
      const int64_t label = i % classes;
      if (label == options_.blank) continue;
      const auto [child, is_new] = children_.try_emplace({prefix.node, label}, nodes_.size());
      if (is_new) nodes_.push_back({prefix.node, label});
      prefix.node = child->second;
    }
  }

  CtcBeamOptions options_;
  std::vector<Node> nodes_ = {{-1, -1}};
  std::map<std::pair<int64_t, int64_t>, int64_t> children_;
  std::vector<Prefix> beam_ = {{0, {0}, {}}};
};

template <class T>
std::vector<Path> Search(View<const T> logits, const CtcBeamOptions& options, int64_t sequence) {
  PrefixBeam beam(options);
  std::vector<LogNumber> frame(logits.cols);
  for (int64_t t = 0; t < logits.rows; ++t) {
    const double peak = internal::Peak(logits[t], logits.cols);
    double sum = 0;
    for (int64_t c = 0; c < logits.cols; ++c) sum += std::exp(logits[t][c] - peak);
    internal::Require(sum >= 1, "CtcBeamSearch", "frame ", t, " of sequence ", sequence,
                      " has no finite softmax");
    const double log_sum = peak + std::log(sum);
    for (int64_t c = 0; c < logits.cols; ++c) frame[c] = {logits[t][c] - log_sum};
    beam.Advance(frame);
  }
  return beam.Best();
}

struct GreedyOp {
  static constexpr OpTraits kTraits = {.name = "CtcGreedyDecode", .constant = Operands::All()};
  int64_t blank = 0;

  void Fields(FieldVisitor& visit) { visit("blank", blank); }

  void Infer(Rule& rule) const {
    rule.Takes(1, 1);
    rule.PerSequence({0});
    internal::RequireCtcLogits(kTraits.name, internal::TypeOf(rule, 0), blank);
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
    rule.Takes(1, 1);
    rule.PerSequence({0});
    internal::RequireCtcLogits(kTraits.name, internal::TypeOf(rule, 0), options.blank);
    rule.Require(options.n_best >= 1 && options.n_best <= options.width, "n_best ", options.n_best,
                 " is not between 1 and the width, ", options.width);
  }

  std::vector<Tensor> Expand(absl::Span<const Tensor> inputs) const {
    const Tensor& logits = inputs[0];
    const absl::Span<const int64_t> frames = internal::InnerOffsets(logits.lod());
    std::vector<std::vector<Path>> paths(frames.size() - 1);
    const internal::FloatMode mode;
    internal::WithFloat(logits.dtype(), [&]<class T>() {
      const View<const T> all = internal::ScoresOf<T>(logits);
      ParallelForEach(std::ssize(paths), 200 * all.size() / std::ssize(frames), [&](int64_t i) {
        paths[i] = Search(all.Rows(frames[i], frames[i + 1]), options, i);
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
