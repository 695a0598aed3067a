#include "lode/ops/transducer.h"

#include <algorithm>
#include <cmath>

#include "lode/autograd/apply.h"
#include "lode/framework/memory.h"
#include "lode/framework/threads.h"
#include "lode/ops/paths.h"
#include "lode/ops/simd/reduce.h"
#include "lode/ops/structured/log_space.h"
#include "lode/ops/structured/operands.h"

namespace lode {
namespace {

namespace simd = internal::simd;
using internal::kLogZero;
using internal::LogAdd;
using Ids = absl::Span<const int64_t>;

// What is saved for each row: its softmax, and the share of the alignments that leave it by the
// blank and by the next label.
enum Saved : uint8_t { kShift, kSum, kByBlank, kByLabel, kSavedColumns };

// One utterance. Row t * (labels + 1) + u is frame t after u labels.
template <class T>
struct TransducerLattice {
  View<const T> logits;
  View<T> saved;
  Ids target;
  int64_t blank;
  int64_t first;  // Its first row among all.

  // Fills `saved`, and returns the loss. Where no alignment is possible that is infinite, and the
  // shares are 0.
  double Solve() const {
    struct Node {
      double blank, label;  // The log probabilities of the two ways out.
      double rest;          // That of all the ways from here to the end.
    };
    const int64_t width = std::ssize(target) + 1;
    const int64_t rows = logits.rows;
    if (rows == 0) return 0;
    const Scratch<Node> nodes(rows);
    for (int64_t r = rows - 1; r >= 0; --r) {
      const int64_t u = r % width;
      const auto [shift, sum] = simd::SumExp(logits[r], logits.cols);
      saved[r][kShift] = shift;
      saved[r][kSum] = sum;
      const auto log_of = [&, top = double{shift}, log_sum = std::log(double{sum})](int64_t c) {
        return logits[r][c] == kLogZero ? kLogZero : logits[r][c] - top - log_sum;
      };
      const double below = r + width < rows ? nodes[r + width].rest : r + 1 == rows ? 0 : kLogZero;
      const double by_blank = log_of(blank) + below;
      const double by_label = u + 1 < width ? log_of(target[u]) + nodes[r + 1].rest : kLogZero;
      nodes[r] = {by_blank, by_label, LogAdd(by_blank, by_label)};
    }
    // Shares pass forward in proportion to those sums, so they stay between 0 and 1.
    const Scratch<double> from_above(width);
    std::fill_n(from_above.data(), width, 0.0);
    double from_left = 1;
    for (int64_t r = 0; r < rows; ++r) {
      double& down = from_above[r % width];
      const double here = down + from_left;
      const bool reached = nodes[r].rest != kLogZero;
      down = reached ? here * std::exp(nodes[r].blank - nodes[r].rest) : 0;
      from_left = reached ? here * std::exp(nodes[r].label - nodes[r].rest) : 0;
      saved[r][kByBlank] = static_cast<T>(down);
      saved[r][kByLabel] = static_cast<T>(from_left);
    }
    // Rounding must not take a certain target's loss below 0.
    return nodes[0].rest >= 0 ? 0 : -nodes[0].rest;
  }

  void Backward(T scale, const GradientView<T>& to) const {
    for (int64_t r = 0; r < logits.rows; ++r) {
      const T* own = saved[r];
      T* row = to[first + r];
      const T share = own[kByBlank] + own[kByLabel];
      simd::PutExp<T>(logits[r], logits.cols, own[kShift],
                      share == 0 ? 0 : scale * share / own[kSum], 0, row, to.add());
      row[blank] -= scale * own[kByBlank];
      const size_t u = r % (target.size() + 1);
      if (u < target.size()) row[target[u]] -= scale * own[kByLabel];
    }
  }
};

struct TransducerLossOp {
  static constexpr OpTraits kTraits = {.name = "TransducerLoss", .reads_outputs = {1}};
  int64_t blank = 0;

  void Fields(FieldVisitor& visit) { visit("blank", blank); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    rule.PerSequence({0, 1});
    internal::RequireCtcLogits(kTraits.name, internal::TypeOf(rule, 0), blank);
    internal::RequireLabels(kTraits.name, "the targets", internal::TypeOf(rule, 1));
    rule.Require(rule.lod(0).levels() >= 2,
                 "the logits must have the two LoD levels that SequenceOuterAdd gives");
    internal::RequirePaired(rule, rule.lod(0).Outer(-1), rule.lod(1));
    rule.Output({rule.lod(1).sequences(-1)}, rule.lod(1).Outer(-1));
    rule.Saved({rule.shape(0)[0], int64_t{kSavedColumns}});
  }

  // Calls `body(i, lattice)` for each utterance.
  template <class T, class Body>
  void ForLattices(const Kernel<T>& k, const Body& body) const {
    const Ids frames = k.lod(0).Offsets(-2);
    const Ids rows = k.lod(0).Offsets(-1);
    const Ids labels = k.lod(1).Offsets(-1);
    const View<const T> logits = k.in(0);
    const int64_t cycles = (200 + logits.cols) * (1 + logits.rows / std::ssize(frames));
    ParallelForEach(std::ssize(frames) - 1, cycles, [&](int64_t i) {
      const Ids target(k.ids(1).data + labels[i], labels[i + 1] - labels[i]);
      internal::RequireTarget(kTraits.name, target, i, logits.cols, blank);
      k.Require(frames[i] < frames[i + 1] || target.empty(), "sequence ", i, " has ", target.size(),
                " labels, but no frames");
      for (int64_t t = frames[i]; t < frames[i + 1]; ++t) {
        k.Require(rows[t + 1] - rows[t] == std::ssize(target) + 1, "frame ", t - frames[i],
                  " of sequence ", i, " has ", rows[t + 1] - rows[t], " rows, but its ",
                  target.size(), " labels need ", target.size() + 1,
                  "; start the predictor on a blank");
      }
      const int64_t first = rows[frames[i]];
      const int64_t last = rows[frames[i + 1]];
      body(i, TransducerLattice<T>{logits.Rows(first, last), k.out(1).Rows(first, last), target,
                                   blank, first});
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ForLattices(k, [&](int64_t i, const TransducerLattice<T>& lattice) {
      *k.out()[i] = static_cast<T>(lattice.Solve());
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    ForLattices(k, [&](int64_t i, const TransducerLattice<T>& lattice) {
      lattice.Backward(*k.dout()[i], k.din(0));
    });
  }
};

}  // namespace

Tensor TransducerLoss(const Tensor& logits, const Tensor& targets,
                      const TransducerOptions& options) {
  return Apply(TransducerLossOp{options.blank}, {logits, targets});
}

}  // namespace lode
