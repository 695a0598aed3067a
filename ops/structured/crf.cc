#include "lode/ops/crf.h"

#include <algorithm>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/framework/allowance.h"
#include "lode/framework/threads.h"
#include "lode/ops/structured/crf_lattice.h"
#include "lode/ops/structured/operands.h"

namespace lode {
namespace {

using internal::CrfFactors;
using internal::CrfLattice;
using internal::CrfTable;
using internal::InnerOffsets;

// The weights' gradients are summed in blocks of sequences, whatever the threads. Each block has a
// table of counts, so with many tags there are fewer.
int64_t BlockCount(int64_t sequences, int64_t table_size) {
  constexpr int64_t kCounts = int64_t{4} << 20;
  return std::clamp<int64_t>(sequences, 1, std::clamp<int64_t>(kCounts / table_size, 2, 16));
}

struct CrfLossOp : internal::CrfOp {
  static constexpr OpTraits kTraits = {.name = "CrfLoss", .reads_outputs = {}, .allocates = true};
  static constexpr int kTags = 4;

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(5, 5);
    Check(kTraits.name, rule);
    const LoD& lod = rule.Rowwise({kEmissions, kTags});
    rule.PerSequence({kEmissions, kTags});
    rule.RequireIds(kTags, "the tags");
    rule.Require(rule.shape(kTags).rank() == 1, "the tags must be a vector, not ",
                 rule.shape(kTags));
    rule.Output({InnerOffsets(lod).size() - 1}, internal::OuterLevels(lod));
  }

  template <class T>
  CrfTable Table(const Kernel<T>& k) const {
    return {k.shape(kEmissions)[1], k.in(kTransitions).data, k.in(kStart).data, k.in(kEnd).data,
            rules};
  }

  template <class T>
  static double GoldScore(const Kernel<T>& k, const CrfTable& table, int64_t sequence) {
    const absl::Span<const int64_t> offsets = InnerOffsets(k.lod(kEmissions));
    double score = 0;
    int64_t from = table.edge();
    for (int64_t row = offsets[sequence]; row < offsets[sequence + 1]; ++row) {
      const int64_t tag = *k.ids(kTags)[row];
      const int64_t at = row - offsets[sequence];
      k.Require(tag >= 0 && tag < table.tags(), "tag ", tag, " at position ", at, " of sequence ",
                sequence, " is out of range for ", table.tags(), " tags");
      if (table(from, tag) == internal::kLogZero) {
        k.Require(false, "tag ", tag, " at position ", at, " of sequence ", sequence,
                  " is forbidden ", at == 0 ? "at the start" : internal::Text("after tag ", from));
      }
      score += table(from, tag) + k.in(kEmissions)[row][tag];
      from = tag;
    }
    k.Require(table(from, table.edge()) != internal::kLogZero, "tag ", from, " at position ",
              offsets[sequence + 1] - offsets[sequence] - 1, " of sequence ", sequence,
              " is forbidden at the end");
    return score + table(from, table.edge());
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const CrfTable table = Table(k);
    const CrfFactors factors(table);
    const absl::Span<const int64_t> offsets = InnerOffsets(k.lod(kEmissions));
    k.out().Fill(0);
    ParallelForEach(k.out().rows, internal::CrfCycles(offsets, table.tags()), [&](int64_t i) {
      if (offsets[i] == offsets[i + 1]) return;
      const double gold = GoldScore(k, table, i);
      const CrfLattice lattice(factors, k.in(kEmissions).Rows(offsets[i], offsets[i + 1]), false);
      *k.out()[i] = static_cast<T>(lattice.log_total() - gold);
    });
  }

  // Each gradient is an expected count less the count on the gold path.
  template <class T>
  static void SequenceBackward(const Kernel<T>& k, const CrfFactors& factors, int64_t sequence,
                               double* counts) {
    const int64_t first = InnerOffsets(k.lod(kEmissions))[sequence];
    const int64_t end = InnerOffsets(k.lod(kEmissions))[sequence + 1];
    if (first == end) return;
    const double scale = *k.dout()[sequence];
    const View<const int64_t> gold = k.ids(kTags).Rows(first, end);
    const auto put = [&, to = k.din(kEmissions)](int64_t t, int64_t tag, double probability) {
      if (to)
        to.Put(first + t, tag, static_cast<T>(scale * (probability - (tag == *gold[t] ? 1 : 0))));
    };
    CrfLattice(factors, k.in(kEmissions).Rows(first, end), true).Backward(put, scale, counts);
    int64_t from = factors.edge();
    for (int64_t t = 0; t <= gold.rows; ++t) {
      const int64_t to = t < gold.rows ? *gold[t] : factors.edge();
      counts[factors.Index(std::exchange(from, to), to)] -= scale;
    }
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const CrfFactors factors(Table(k));
    const int64_t tags = k.shape(kEmissions)[1];
    const int64_t sequences = k.dout().rows;
    const int64_t size = factors.size();
    const int64_t blocks = BlockCount(sequences, size);
    internal::PoolVector<double> counts(blocks * size);
    const int64_t cycles = 3 * internal::CrfCycles(InnerOffsets(k.lod(kEmissions)), tags);
    ParallelForEach(blocks, cycles * sequences / blocks, [&](int64_t block) {
      for (int64_t i = block; i < sequences; i += blocks) {
        SequenceBackward(k, factors, i, &counts[block * size]);
      }
    });
    const auto put = [&](Input input, int64_t row, int64_t col, int64_t from, int64_t to) {
      double sum = 0;
      for (int64_t b = 0; b < blocks; ++b) sum += counts[b * size + factors.Index(from, to)];
      if (k.din(input)) k.din(input).Put(row, col, static_cast<T>(sum));
    };
    for (int64_t i = 0; i < tags; ++i) {
      for (int64_t j = 0; j < tags; ++j) put(kTransitions, i, j, i, j);
      put(kStart, i, 0, factors.edge(), i);
      put(kEnd, i, 0, i, factors.edge());
    }
  }
};

}  // namespace

std::vector<Tensor> internal::CrfOperands(std::string_view who, const Tensor& emissions,
                                          const CrfOptions& options,
                                          absl::Span<const Tensor> more) {
  RequireScores(who, "the emissions", emissions);
  const int64_t tags = emissions.dim(1);
  const auto or_zeros = [&](const Tensor& weights, const Shape& shape) {
    return weights.defined() ? weights : Tensor::Zeros(shape, emissions.dtype());
  };
  std::vector<Tensor> operands = {emissions, or_zeros(options.transitions, {tags, tags}),
                                  or_zeros(options.start, {tags}), or_zeros(options.end, {tags})};
  operands.insert(operands.end(), more.begin(), more.end());
  return operands;
}

void internal::CrfOp::Fields(FieldVisitor& visit) {
  constexpr int64_t kMostTags = 1 << 14;  // The rules take a bit for each pair.
  int64_t tags = rules.tags();
  std::vector<int64_t> forbidden;  // From and to, in turn.
  for (int64_t from = TagRules::kEdge; from < tags; ++from) {
    for (int64_t to = TagRules::kEdge; to < tags; ++to) {
      if (!rules.Allows(from, to)) forbidden.insert(forbidden.end(), {from, to});
    }
  }
  visit("tags", tags);
  visit("forbidden", forbidden);
  Require(tags <= kMostTags && forbidden.size() % 2 == 0, "TagRules",
          "saved rules are pairs among at most ", kMostTags, " tags");
  if (tags > 0) Spend((tags + 1) * (tags + 1) / 8, "a table of rules for ", tags, " tags");
  rules = tags == 0 ? TagRules() : TagRules(tags);
  for (size_t i = 0; i < forbidden.size(); i += 2) rules.Forbid(forbidden[i], forbidden[i + 1]);
}

void internal::CrfOp::Check(std::string_view who, const Rule& rule) const {
  RequireScores(who, "the emissions", TypeOf(rule, kEmissions));
  const int64_t tags = rule.shape(kEmissions)[1];
  rule.Require(rules.tags() == 0 || rule.Same(rules.tags(), tags), "the rules are for ",
               rules.tags(), " tags, but the emissions have ", tags);
  const auto check = [&](std::string_view name, Input i, const Shape& shape) {
    rule.Require(rule.Same(rule.shape(i), shape) && rule.dtype(i) == rule.dtype(kEmissions), name,
                 " must be ", rule.dtype(kEmissions), ' ', shape, " to suit the emissions, not ",
                 rule.dtype(i), ' ', rule.shape(i));
  };
  check("transitions", kTransitions, {tags, tags});
  check("start", kStart, {tags});
  check("end", kEnd, {tags});
}

Tensor CrfLoss(const Tensor& emissions, const Tensor& tags, const CrfOptions& options) {
  return Apply(CrfLossOp{{options.rules}},
               internal::CrfOperands("CrfLoss", emissions, options, {tags}));
}

}  // namespace lode
