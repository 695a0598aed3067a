#include "lode/ops/crf.h"

#include <algorithm>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/structured/crf_lattice.h"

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

struct CrfLossOp {
  static constexpr OpTraits kTraits = {.name = "CrfLoss", .reads_outputs = {}};
  enum Input : uint8_t { kEmissions, kTags, kTransitions, kStart, kEnd };
  TagRules rules;

  void Infer(Rule& rule) const {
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

std::array<Tensor, 3> internal::CheckedCrfWeights(std::string_view who, const Tensor& emissions,
                                                  const CrfOptions& options) {
  RequireScores(who, "the emissions", emissions);
  const int64_t tags = emissions.dim(1);
  Require(options.rules.tags() == 0 || options.rules.tags() == tags, who, "the rules are for ",
          options.rules.tags(), " tags, but the emissions have ", tags);
  const auto checked = [&](std::string_view name, const Tensor& weights, const Shape& shape) {
    if (!weights.defined()) return Tensor::Zeros(shape, emissions.dtype());
    Require(weights.shape() == shape && weights.dtype() == emissions.dtype(), who, name,
            " must be ", emissions.dtype(), ' ', shape, " to suit the emissions, not ",
            weights.dtype(), ' ', weights.shape());
    return weights;
  };
  return {checked("transitions", options.transitions, {tags, tags}),
          checked("start", options.start, {tags}), checked("end", options.end, {tags})};
}

Tensor CrfLoss(const Tensor& emissions, const Tensor& tags, const CrfOptions& options) {
  const auto [transitions, start, end] = internal::CheckedCrfWeights("CrfLoss", emissions, options);
  return Apply(CrfLossOp{options.rules}, {emissions, tags, transitions, start, end});
}

}  // namespace lode
