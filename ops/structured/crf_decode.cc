#include <algorithm>
#include <cmath>
#include <queue>
#include <tuple>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/framework/access.h"
#include "lode/framework/float_mode.h"
#include "lode/framework/threads.h"
#include "lode/ops/crf.h"
#include "lode/ops/structured/crf_lattice.h"
#include "lode/ops/structured/operands.h"

namespace lode {
namespace {

using internal::CrfFactors;
using internal::CrfLattice;
using internal::CrfTable;
using internal::kLogZero;
using internal::Path;
using internal::PoolVector;
using internal::Require;
using Inputs = absl::Span<const Tensor>;

// For each row and tag, the best score of the rest of a path that has that tag there, not counting
// that row's emission. With it, paths can be read off from the start, in the order of their scores.
template <class T>
class BestRest {
 public:
  BestRest(const CrfTable& table, View<const T> emissions)
      : table_(table), emissions_(emissions), rest_(emissions.size(), kLogZero) {
    const int64_t tags = table.tags();
    for (int64_t i = 0; i < tags; ++i) rest_[rest_.size() - tags + i] = table(i, table.edge());
    for (int64_t t = emissions.rows - 1; t > 0; --t) {
      double* before = &rest_[(t - 1) * tags];
      for (int64_t j = 0; j < tags; ++j) {
        const double onward = Onward(t, j);
        const double* into = table.Into(j);
        for (int64_t i = 0; i < tags; ++i) before[i] = std::max(before[i], into[i] + onward);
      }
    }
  }

  // The best score from row `t` on, of a path that goes from the tag `from` to `to` there.
  double Through(int64_t t, int64_t from, int64_t to) const {
    return table_(from, to) + Onward(t, to);
  }

  // Fills the rows from `first` on with the best tags after those before it; the first wins a tie.
  void Complete(int64_t first, int64_t* tags) const {
    for (int64_t t = first; t < emissions_.rows; ++t) {
      const int64_t from = t == 0 ? table_.edge() : tags[t - 1];
      tags[t] = 0;
      for (int64_t j = 1; j < table_.tags(); ++j) {
        if (Through(t, from, j) > Through(t, from, tags[t])) tags[t] = j;
      }
    }
  }

 private:
  double Onward(int64_t t, int64_t tag) const {
    return emissions_[t][tag] + rest_[t * table_.tags() + tag];
  }

  const CrfTable& table_;
  View<const T> emissions_;
  PoolVector<double> rest_;
};

// Every path but the best leaves an earlier one at some row, and takes the best way on from there.
template <class T>
std::vector<Path> BestPaths(const CrfTable& table, View<const T> emissions, int64_t n) {
  struct Detour {
    double score;
    int64_t parent;
    int64_t row;
    int64_t tag;
    bool operator<(const Detour& other) const {
      return std::tie(score, other.parent, row, other.tag) <
             std::tie(other.score, parent, other.row, tag);
    }
  };
  const BestRest<T> best(table, emissions);
  std::vector<Path> paths = {{std::vector<int64_t>(emissions.rows)}};
  best.Complete(0, paths[0].labels.data());
  paths[0].score = best.Through(0, table.edge(), paths[0].labels[0]);
  std::priority_queue<Detour> detours;
  for (int64_t free = 0; std::ssize(paths) < n;) {
    const Path& last = paths.back();
    for (int64_t t = free; t < emissions.rows; ++t) {
      const int64_t from = t == 0 ? table.edge() : last.labels[t - 1];
      for (int64_t j = 0; j < table.tags(); ++j) {
        const double cost = best.Through(t, from, last.labels[t]) - best.Through(t, from, j);
        if (j == last.labels[t] || std::isinf(cost)) continue;
        detours.push({last.score - cost, std::ssize(paths) - 1, t, j});
      }
    }
    if (detours.empty()) break;
    const Detour detour = detours.top();
    detours.pop();
    Path next = {paths[detour.parent].labels, detour.score};
    next.labels[detour.row] = detour.tag;
    free = detour.row + 1;
    best.Complete(free, next.labels.data());
    paths.push_back(std::move(next));
  }
  return paths;
}

template <class T>
bool Usable(absl::Span<const T> scores) {
  return std::ranges::all_of(scores, [](T score) { return score < -kLogZero; });
}

CrfTable CheckedTable(std::string_view who, Inputs inputs, const TagRules& rules) {
  return internal::WithFloat(inputs[0].dtype(), [&]<class T>() {
    for (const Tensor& part : inputs.subspan(1)) {
      Require(Usable(part.data<T>()), who, "a weight is NaN or infinite");
    }
    return CrfTable(inputs[0].dim(1), inputs[1].data<T>().data(), inputs[2].data<T>().data(),
                    inputs[3].data<T>().data(), rules);
  });
}

// Calls `decode(rows, sequence, first_row)` for each sequence that is not empty. It returns the log
// score of some paths, which tells whether there are any.
template <class Decode>
void DecodeEach(std::string_view who, const Tensor& emissions, const Decode& decode) {
  const absl::Span<const int64_t> offsets = internal::InnerOffsets(emissions.lod());
  internal::WithFloat(emissions.dtype(), [&]<class T>() {
    const View<const T> all = internal::ScoresOf<T>(emissions);
    const int64_t cycles = internal::CrfCycles(offsets, all.cols);
    ParallelForEach(std::ssize(offsets) - 1, cycles, [&](int64_t i) {
      const View<const T> rows = all.Rows(offsets[i], offsets[i + 1]);
      if (rows.rows == 0) return;
      Require(Usable(absl::MakeSpan(rows.data, rows.size())), who, "an emission of sequence ", i,
              " is NaN or infinite");
      Require(decode(rows, i, offsets[i]) != kLogZero, who, "every path of sequence ", i,
              ", of length ", rows.rows, ", is forbidden");
    });
  });
}

void InferDecoder(std::string_view who, const internal::CrfOp& op, Rule& rule) {
  rule.AllowUnknown();
  rule.Takes(4, 4);
  rule.PerSequence({0});
  op.Check(who, rule);
}

struct DecodeOp : internal::CrfOp {
  static constexpr OpTraits kTraits = {.name = "CrfDecode", .constant = Operands::All()};

  void Infer(Rule& rule) const {
    InferDecoder(kTraits.name, *this, rule);
    rule.Result({rule.shape(0)[0]}, rule.lod(0), DType::kInt64);
  }

  Tensor Expand(Inputs inputs) const {
    const Tensor& emissions = inputs[kEmissions];
    const internal::FloatMode mode;
    const CrfTable table = CheckedTable(kTraits.name, inputs, rules);
    const auto fill = [&](absl::Span<int64_t> tags) {
      DecodeEach(kTraits.name, emissions, [&](auto rows, int64_t /*sequence*/, int64_t first) {
        const Path best = std::move(BestPaths(table, rows, 1).front());
        std::ranges::copy(best.labels, tags.begin() + first);
        return best.score;
      });
    };
    return Tensor::Generate<int64_t>({emissions.dim(0)}, fill).WithLoD(emissions.lod());
  }
};

struct NBestOp : internal::CrfOp {
  static constexpr OpTraits kTraits = {.name = "CrfNBest", .constant = Operands::All()};
  int64_t n = 1;

  void Fields(FieldVisitor& visit) {
    CrfOp::Fields(visit);
    visit("n", n);
    internal::RequireSavable(kTraits.name, n);
  }

  void Infer(Rule& rule) const {
    InferDecoder(kTraits.name, *this, rule);
    rule.Require(n > 0, "the number of paths, ", n, ", is not positive");
    internal::ResultsAreHypotheses(rule);
  }

  std::vector<Tensor> Expand(Inputs inputs) const {
    const Tensor& emissions = inputs[kEmissions];
    const internal::FloatMode mode;
    const CrfTable table = CheckedTable(kTraits.name, inputs, rules);
    const CrfFactors factors(table);
    std::vector<std::vector<Path>> paths(internal::InnerOffsets(emissions.lod()).size() - 1,
                                         {Path{}});
    DecodeEach(kTraits.name, emissions, [&](auto rows, int64_t sequence, int64_t /*first*/) {
      const double total = CrfLattice(factors, rows, false).log_total();
      if (total == kLogZero) return total;
      paths[sequence] = BestPaths(table, rows, n);
      for (Path& path : paths[sequence]) path.score -= total;
      return total;
    });
    const Hypotheses best = internal::PackPaths(paths, emissions);
    return {best.tokens, best.scores};
  }
};

struct MarginalsOp : internal::CrfOp {
  static constexpr OpTraits kTraits = {.name = "CrfMarginals", .constant = Operands::All()};

  void Infer(Rule& rule) const {
    InferDecoder(kTraits.name, *this, rule);
    rule.Result(rule.shape(0), rule.lod(0));
  }

  Tensor Expand(Inputs inputs) const {
    const Tensor& emissions = inputs[kEmissions];
    using internal::Access;
    const internal::FloatMode mode;
    const CrfFactors factors(CheckedTable(kTraits.name, inputs, rules));
    Tensor marginals = Access::Allocate({emissions.shape(), emissions.dtype(), emissions.lod()});
    DecodeEach(kTraits.name, emissions,
               [&]<class T>(View<const T> rows, int64_t /*sequence*/, int64_t first) {
                 CrfLattice lattice(factors, rows, true);
                 T* to = Access::Data<T>(marginals) + first * rows.cols;
                 lattice.Backward([&](int64_t t, int64_t tag, double probability) {
                   to[t * rows.cols + tag] = static_cast<T>(probability);
                 });
                 return lattice.log_total();
               });
    return marginals;
  }
};

}  // namespace

Tensor CrfDecode(const Tensor& emissions, const CrfOptions& options) {
  return Apply(DecodeOp{{options.rules}}, internal::CrfOperands("CrfDecode", emissions, options));
}

Hypotheses CrfNBest(const Tensor& emissions, int64_t n, const CrfOptions& options) {
  const std::vector<Tensor> best =
      ApplyAll(NBestOp{{options.rules}, n}, internal::CrfOperands("CrfNBest", emissions, options));
  return {best[0], best[1]};
}

Tensor CrfMarginals(const Tensor& emissions, const CrfOptions& options) {
  return Apply(MarginalsOp{{options.rules}},
               internal::CrfOperands("CrfMarginals", emissions, options));
}

}  // namespace lode
