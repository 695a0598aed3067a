// Sums over all the paths of a CRF, for its loss and its decoders.
#pragma once

#include <algorithm>
#include <numeric>
#include <string_view>
#include <vector>

#include "lode/framework/fields.h"
#include "lode/framework/memory.h"
#include "lode/framework/rule.h"
#include "lode/framework/threads.h"
#include "lode/framework/view.h"
#include "lode/ops/crf.h"
#include "lode/ops/structured/probability.h"

namespace lode::internal {

// The operands of a CRF's op: the emissions, transitions, start and end, with zeros for any weights
// left out, and then `more`.
std::vector<Tensor> CrfOperands(std::string_view who, const Tensor& emissions,
                                const CrfOptions& options, absl::Span<const Tensor> more = {});

// What those ops share: the rules as fields, and the check of those four operands.
struct CrfOp {
  enum Input : uint8_t { kEmissions, kTransitions, kStart, kEnd };
  TagRules rules;

  void Fields(FieldVisitor& visit);
  void Check(std::string_view who, const Rule& rule) const;
};

// All the weights as one square table, in which the tag `edge()` is the start and the end.
class CrfTable {
 public:
  template <class T>
  CrfTable(int64_t tags, const T* transitions, const T* start, const T* end, const TagRules& rules)
      : tags_(tags), scores_(side() * side(), kLogZero) {
    const auto set = [&](int64_t from, int64_t to, T weight) {
      if (rules.Allows(from == tags ? TagRules::kEdge : from, to == tags ? TagRules::kEdge : to)) {
        scores_[to * side() + from] = weight;
      }
    };
    for (int64_t j = 0; j < tags; ++j) {
      for (int64_t i = 0; i < tags; ++i) set(i, j, transitions[i * tags + j]);
      set(edge(), j, start[j]);
      set(j, edge(), end[j]);
    }
  }

  int64_t tags() const { return tags_; }
  int64_t edge() const { return tags_; }
  int64_t side() const { return tags_ + 1; }
  // The log scores of the transitions into a tag, and that of one transition.
  const double* Into(int64_t to) const { return &scores_[to * side()]; }
  double operator()(int64_t from, int64_t to) const { return Into(to)[from]; }

 private:
  int64_t tags_;
  PoolVector<double> scores_;
};

// e to the power of each score of a table, in panels of the tags that transitions lead to.
class CrfFactors {
 public:
  static constexpr int kPanel = simd::kWidePanel;

  explicit CrfFactors(const CrfTable& table) : side_(table.side()), rows_(size() / kPanel) {
    ParallelForEach(padded() / kPanel, 40 * kPanel * side_, [&](int64_t panel) {
      for (int64_t from = 0; from < side_; ++from) {
        simd::WideRow& row = rows_[panel * side_ + from];
        for (int64_t j = 0, to = panel * kPanel; j < kPanel; ++j, ++to) {
          const Wide factor = to < side_ ? WideFromLog(table(from, to)) : Wide{};
          row.mantissas[j] = factor.mantissa;
          row.exponents[j] = factor.exponent;
        }
      }
    });
  }

  int64_t edge() const { return side_ - 1; }
  int64_t side() const { return side_; }
  // The side, rounded up to whole panels.
  int64_t padded() const { return (side_ + kPanel - 1) / kPanel * kPanel; }
  // The length of an array that is laid out as this is, and a transition's place in it.
  int64_t size() const { return side_ * padded(); }
  int64_t Index(int64_t from, int64_t to) const {
    return (to / kPanel * side_ + from) * kPanel + to % kPanel;
  }
  // The panel whose first tag is `to`.
  const simd::WideRow* Panel(int64_t to) const { return &rows_[to / kPanel * side_]; }

 private:
  int64_t side_;
  Scratch<simd::WideRow> rows_;
};

// One sequence that is not empty, with a last position that only the edge can fill.
class CrfLattice {
 public:
  // Takes the forward sums. Only a lattice that will `keep` them can go backward.
  template <class T>
  CrfLattice(const CrfFactors& factors, View<const T> emissions, bool keep)
      : factors_(factors),
        length_(emissions.rows),
        stride_(keep ? factors.padded() : 0),
        alpha_(length_ * stride_ + factors.padded()),
        inflow_(alpha_.size()) {
    const int64_t edge = factors.edge();
    Alpha(0)[edge] = {1, 0};
    for (int64_t t = 0; t < length_; ++t) {
      const Wide* inflow = Flow(t);
      const double peak = Peak(emissions[t], edge);
      Wide* next = Alpha(t + 1);
      for (int64_t j = 0; j < edge; ++j) {
        next[j] = Times(inflow[j], WideFromLog(emissions[t][j] - peak));
      }
      next[edge] = {};
      log_total_ += peak + Rescale(next, edge);
    }
    log_total_ += LogOf(Flow(length_)[edge]);
  }

  // The logarithm of the sum of exp(score) over all paths.
  double log_total() const { return log_total_; }

  // Calls `visit(t, tag, probability)` for each row and tag. If `counts` is not null, adds `scale`
  // times the expected number of each transition to it, laid out as the factors are. Probabilities
  // pass back in proportion to the forward sums, so they stay between 0 and 1.
  template <class Visit>
  void Backward(const Visit& visit, double scale = 0, double* counts = nullptr) {
    const int64_t side = factors_.side();
    PoolVector<double> posterior(factors_.padded());
    PoolVector<double> shares(side * kPanel);
    posterior[factors_.edge()] = 1;
    for (int64_t t = length_; t >= 0; --t) {
      for (int64_t j = 0; j < factors_.edge() && t < length_; ++j) visit(t, j, posterior[j]);
      std::ranges::fill(shares, 0);
      for (int64_t to = 0; to < side; to += kPanel) {
        simd::WideShares(Alpha(t), factors_.Panel(to), side, Inflow(t) + to, &posterior[to],
                         shares.data(), scale,
                         counts == nullptr ? nullptr : counts + factors_.Index(0, to));
      }
      for (int64_t i = 0; i < side; ++i) {
        const double* own = &shares[i * kPanel];
        posterior[i] = std::accumulate(own, own + kPanel, 0.0);
      }
    }
  }

 private:
  static constexpr int kPanel = CrfFactors::kPanel;

  // For each tag, the sum over the paths that have it just before row `t`.
  Wide* Alpha(int64_t t) { return &alpha_[t * stride_]; }
  // The same for those that have it at row `t`, without that row's emission. `Flow` computes it.
  Wide* Inflow(int64_t t) { return &inflow_[t * stride_]; }
  const Wide* Flow(int64_t t) {
    for (int64_t to = 0; to < factors_.side(); to += kPanel) {
      simd::WideProduct(Alpha(t), factors_.Panel(to), factors_.side(), Inflow(t) + to);
    }
    return Inflow(t);
  }

  const CrfFactors& factors_;
  int64_t length_;
  int64_t stride_;
  PoolVector<Wide> alpha_;
  PoolVector<Wide> inflow_;
  double log_total_ = 0;
};

// A rough count of the cycles that one pass over one of these sequences takes.
inline int64_t CrfCycles(absl::Span<const int64_t> offsets, int64_t tags) {
  return (1 + offsets.back() / std::ssize(offsets)) * tags * (tags + 30);
}

}  // namespace lode::internal
