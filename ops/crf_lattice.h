// Sums over all the paths of a CRF, for its loss and its decoders.
#pragma once

#include <array>
#include <string_view>
#include <tuple>
#include <vector>

#include "lode/framework/memory.h"
#include "lode/framework/view.h"
#include "lode/ops/crf.h"
#include "lode/ops/probability.h"

namespace lode::internal {

// Checks the operands, and returns the transitions, start and end, with zeros for any left out.
std::array<Tensor, 3> CheckedCrfWeights(std::string_view who, const Tensor& emissions,
                                        const CrfOptions& options);

// All the weights as one square table, in which the tag `edge()` is the start and the end.
class CrfTable {
 public:
  template <class T>
  CrfTable(int64_t tags, const T* transitions, const T* start, const T* end, const TagRules& rules)
      : tags_(tags), scores_(side() * side(), kLogZero) {
    const auto set = [&](int64_t from, int64_t to, T weight) {
      if (rules.Allows(from == tags ? TagRules::kEdge : from, to == tags ? TagRules::kEdge : to)) {
        scores_[from * side() + to] = weight;
      }
    };
    for (int64_t i = 0; i < tags; ++i) {
      for (int64_t j = 0; j < tags; ++j) set(i, j, transitions[i * tags + j]);
      set(edge(), i, start[i]);
      set(i, edge(), end[i]);
    }
    peak_ = Peak(scores_.data(), std::ssize(scores_));
    Fill<double>();
    Fill<LogNumber>();
  }

  int64_t tags() const { return tags_; }
  int64_t edge() const { return tags_; }
  int64_t side() const { return tags_ + 1; }
  // The log scores of the transitions from a tag.
  const double* operator[](int64_t from) const { return &scores_[from * side()]; }

  // The table less `peak()`, as numbers of the type `N`.
  template <class N>
  struct Factors {
    PoolVector<N> from_to;
    PoolVector<N> to_from;
    bool safe = true;
  };
  template <class N>
  const Factors<N>& factors() const {
    return std::get<Factors<N>>(factors_);
  }
  double peak() const { return peak_; }

 private:
  template <class N>
  void Fill() {
    auto& own = std::get<Factors<N>>(factors_);
    own.from_to.resize(scores_.size());
    own.to_from.resize(scores_.size());
    for (int64_t i = 0; i < side(); ++i) {
      for (int64_t j = 0; j < side(); ++j) {
        const double log = (*this)[i][j] - peak_;
        own.safe &= IsSafeFactor<N>(log);
        own.from_to[i * side() + j] = own.to_from[j * side() + i] = FromLog<N>(log);
      }
    }
  }

  int64_t tags_;
  PoolVector<double> scores_;
  double peak_ = 0;
  std::tuple<Factors<double>, Factors<LogNumber>> factors_;
};

// One sequence that is not empty, with a last position that only the edge can fill.
template <class T, class N>
class CrfLattice {
 public:
  CrfLattice(const CrfTable& table, View<const T> emissions)
      : table_(table),
        factors_(table.factors<N>()),
        emissions_(emissions),
        side_(table.side()),
        alpha_((emissions.rows + 2) * side_),
        inflow_((emissions.rows + 1) * side_) {}

  // False if `N` has too little range.
  bool Forward() {
    if (!factors_.safe) return false;
    Alpha(-1)[table_.edge()] = FromLog<N>(0);
    for (int64_t t = 0; t <= emissions_.rows; ++t) {
      for (int64_t i = 0; i < side_; ++i) {
        AddScaled(Alpha(t - 1)[i], &factors_.from_to[i * side_], Inflow(t));
      }
      log_total_ += table_.peak();
      if (t == emissions_.rows) {
        Alpha(t)[table_.edge()] = Inflow(t)[table_.edge()];
      } else if (!Emit(t)) {
        return false;
      }
      if (!Rescale(Alpha(t), side_, log_total_)) return false;
    }
    return true;
  }

  // The logarithm of the sum of exp(score) over all paths.
  double log_total() const { return log_total_; }

  // Calls `visit(t, tag, probability)` for each row and tag. If `counts` is not null, adds `scale`
  // times the expected number of each transition to it, laid out as the table is. Probabilities
  // pass back in proportion to the forward sums, so they stay between 0 and 1.
  template <class Visit>
  void Backward(const Visit& visit, double scale = 0, double* counts = nullptr) {
    PoolVector<N> posterior(Alpha(emissions_.rows), Alpha(emissions_.rows) + side_);
    PoolVector<N> shares(side_);
    PoolVector<N> pairs(counts != nullptr ? side_ * side_ : 0);
    for (int64_t t = emissions_.rows; t >= 0; --t) {
      for (int64_t j = 0; j < side_; ++j) {
        if (t < emissions_.rows && j != table_.edge()) visit(t, j, ValueOf(posterior[j]));
        shares[j] = Share(std::exchange(posterior[j], N{}), Inflow(t)[j]);
      }
      for (int64_t j = 0; j < side_; ++j) {
        AddScaled(shares[j], &factors_.to_from[j * side_], posterior.data());
      }
      for (int64_t i = 0; i < side_; ++i) {
        posterior[i] = posterior[i] * Alpha(t - 1)[i];
        if (counts != nullptr) AddScaled(Alpha(t - 1)[i], shares.data(), &pairs[i * side_]);
      }
    }
    for (size_t i = 0; i < pairs.size(); ++i) {
      counts[i] += scale * ValueOf(pairs[i] * factors_.from_to[i]);
    }
  }

 private:
  bool Emit(int64_t t) {
    const double peak = Peak(emissions_[t], emissions_.cols);
    log_total_ += peak;
    for (int64_t j = 0; j < emissions_.cols; ++j) {
      const double log = emissions_[t][j] - peak;
      if (!IsSafeFactor<N>(log)) return false;
      Alpha(t)[j] = Inflow(t)[j] * FromLog<N>(log);
    }
    return true;
  }

  void AddScaled(N factor, const N* __restrict from, N* __restrict to) const {
    for (int64_t j = 0; j < side_; ++j) to[j] += factor * from[j];
  }
  N* Alpha(int64_t t) { return &alpha_[(t + 1) * side_]; }
  N* Inflow(int64_t t) { return &inflow_[t * side_]; }

  const CrfTable& table_;
  const CrfTable::Factors<N>& factors_;
  View<const T> emissions_;
  int64_t side_;
  PoolVector<N> alpha_;
  PoolVector<N> inflow_;
  double log_total_ = 0;
};

// Calls `solved(lattice)` once, after the forward sums.
template <class T, class Solved>
void SolveCrf(const CrfTable& table, View<const T> emissions, const Solved& solved) {
  WithEnoughRange([&]<class N>() {
    CrfLattice<T, N> lattice(table, emissions);
    if (!lattice.Forward()) return false;
    solved(lattice);
    return true;
  });
}

// A rough count of the cycles that one pass over one of these sequences takes.
inline int64_t CrfCycles(absl::Span<const int64_t> offsets, int64_t tags) {
  return (1 + offsets.back() / std::ssize(offsets)) * tags * (tags + 30);
}

}  // namespace lode::internal
