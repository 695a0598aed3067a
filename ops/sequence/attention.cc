#include "lode/ops/attention.h"

#include <cmath>

#include "lode/autograd/apply.h"
#include "lode/autograd/tape.h"
#include "lode/framework/random.h"
#include "lode/ops/dropout.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/simd/mask.h"
#include "lode/ops/simd/one_row.h"
#include "lode/ops/simd/reduce.h"

namespace lode {
namespace {

namespace simd = internal::simd;

// The queries whose weights exist at one time. Enough to repay packing the keys.
constexpr int64_t kBand = 72;

// The three products. One query does not repay packing anything.

// out = x transpose(rows).
template <class T>
void Scores(View<const T> x, View<const T> rows, View<T> out) {
  if (x.rows == 1) return simd::Dots(x.data, rows, out.data);
  internal::Multiply<T>(x, {rows, true}, {}, out);
}

// out = weights rows, or out += that.
template <class T>
void Mix(View<const T> weights, View<const T> rows, View<T> out, bool add) {
  if (weights.rows == 1) return simd::WeightedSum(weights.data, rows, out.data, add);
  internal::Multiply<T>(weights, {rows}, add ? out : View<T>(), out);
}

// out += transpose(weights) x.
template <class T>
void Scatter(View<const T> weights, View<const T> x, View<T> out) {
  if (x.rows == 1) return simd::AddOuter(weights.data, x.data, out);
  internal::MultiplyTransposed<T>(weights, x, out, true);
}

// One head's share of some queries of a sequence, and of the keys that they see.
struct Band {
  int64_t head;
  int64_t heads;
  int64_t position;  // Of the first query, in its sequence.
  int64_t query;
  int64_t queries;
  int64_t key;
  int64_t keys;

  template <class T>
  View<T> Queries(const View<T>& all) const {
    return Head(all).Rows(query, query + queries);
  }
  template <class T>
  View<T> Keys(const View<T>& all) const {
    return Head(all).Rows(key, key + keys);
  }
  template <class T>
  View<T> Head(const View<T>& all) const {
    const int64_t width = all.cols / heads;
    return all.Cols(head * width, (head + 1) * width);
  }
};

// Operands: queries, keys, values and, for dropout, a name for each query unless its row will do.
struct AttentionOp {
  static constexpr OpTraits kTraits = {.name = "Attention", .reads_outputs = {}};
  AttentionOptions options;
  Random random;
  double dropout = 0;  // The rate in force.

  void Infer(Rule& rule) const {
    rule.PerSequence(Operands::All());
    rule.SameDType({0, 1, 2});
    const Shape& q = rule.shape(0);
    const Shape& k = rule.shape(1);
    const Shape& v = rule.shape(2);
    rule.Require(q.rank() == 2 && k.rank() == 2 && v.rank() == 2 && q[1] == k[1] && k[0] == v[0],
                 "needs queries [Nq, D], keys [Nk, D] and values [Nk, Dv], but they are ", q, ", ",
                 k, " and ", v);
    rule.Require(options.heads > 0 && q[1] % options.heads == 0 && v[1] % options.heads == 0,
                 options.heads, " heads do not divide the widths ", q[1], " and ", v[1]);
    const int level = internal::LevelOf(rule, 1);
    const LoD& own = rule.lod(0);
    const LoD& keys = rule.lod(1);
    rule.Require(rule.lod(2) == keys || (rule.lod(2).levels() == 0 && !rule.in_step(2)),
                 "LoDs differ: the keys have ", keys, ", the values ", rule.lod(2));
    rule.Require(own.levels() == level || own.levels() == level + 1, "the keys have ", level + 1,
                 " LoD levels, so the queries need as many or one fewer, not ", own.levels());
    const int64_t count = own.levels() > level ? own.sequences(level) : q[0];
    rule.Require(count == keys.sequences(level), "there are queries for ", count,
                 " sequences, but keys for ", keys.sequences(level));
    rule.Require(own.Outer(level) == keys.Outer(level),
                 "the outer levels differ: the queries have ", own, ", the keys ", keys);
    rule.Require(!options.causal || own.levels() > level,
                 "causal needs queries with positions, but each is one row for a whole sequence");
    rule.Output({q[0], v[1]}, own);
  }

  // Calls `body(band, room)` for every band, with room for `buffers` matrices of its weights. One
  // task takes all the bands of a sequence's head, in order, so it owns those keys' gradients.
  template <class T, class Body>
  void ForBands(const Kernel<T>& k, int buffers, const Body& body) const {
    const int level = k.lod(1).levels() - 1;
    const absl::Span<const int64_t> keys = k.lod(1).Offsets(level);
    const int64_t* offsets = k.lod(0).levels() > level ? k.lod(0).Offsets(level).data() : nullptr;
    const auto start = [offsets](int64_t s) { return offsets != nullptr ? offsets[s] : s; };
    const int64_t sequences = std::ssize(keys) - 1;
    int64_t pairs = 0;
    int64_t room = 0;
    for (int64_t s = 0; s < sequences; ++s) {
      pairs += (start(s + 1) - start(s)) * (keys[s + 1] - keys[s]);
      room = std::max(room, std::min(kBand, start(s + 1) - start(s)) * (keys[s + 1] - keys[s]));
    }
    const int64_t heads = options.heads;
    const int64_t per_pair = buffers * ((k.in(0).cols + k.in(2).cols) / heads / 8 + 4);
    const int64_t cycles = pairs / std::max<int64_t>(sequences, 1) * per_pair + 200;
    ParallelFor(sequences * heads, cycles, [&](int64_t begin, int64_t end) {
      const internal::Scratch<T> scratch(buffers * room);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t s = task / heads;
        const int64_t length = keys[s + 1] - keys[s];
        for (int64_t position = 0; position < start(s + 1) - start(s); position += kBand) {
          const int64_t queries = std::min(kBand, start(s + 1) - start(s) - position);
          const int64_t seen = options.causal ? std::min(length, position + queries) : length;
          body(Band{task % heads, heads, position, start(s) + position, queries, keys[s], seen},
               View<T>{scratch.data(), queries, seen, seen});
        }
      }
    });
  }

  template <class T>
  void Scale(const Kernel<T>& k, const View<T>& scores) const {
    const int64_t width = std::max<int64_t>(k.in(0).cols / options.heads, 1);
    const auto scale = static_cast<T>(options.scale.value_or(1 / std::sqrt(width)));
    simd::Zip<T>(simd::Binary::kMultiply, scores, {&scale, 0, true}, scores, false);
  }

  // The keys that query `r` of a band sees, as a column of `matrix`. The rest of the row is zeroed.
  template <class T>
  View<const T> Seen(const Band& band, const View<T>& matrix, int64_t r) const {
    const int64_t seen = options.causal ? std::min(band.keys, band.position + r + 1) : band.keys;
    std::fill(matrix[r] + seen, matrix[r] + band.keys, T{0});
    return {matrix[r], seen, 1, 1};
  }

  template <class T>
  void Weights(const Kernel<T>& k, const Band& band, const View<T>& weights) const {
    Scores(band.Queries(k.in(0)), band.Keys(k.in(1)), weights);
    Scale(k, weights);
    ParallelForEach(band.queries, 3 * band.keys,
                    [&](int64_t r) { simd::Softmax(Seen(band, weights, r), false, weights[r]); });
  }

  template <class T>
  void Drop(const Kernel<T>& k, const Band& band, const View<T>& matrix) const {
    for (int64_t r = 0; dropout > 0 && r < band.queries; ++r) {
      const int64_t row = band.query + r;
      const uint64_t key = random.Split(k.size() > 3 ? *k.ids(3)[row] : row).Bits(band.head);
      simd::Mask<T>(key, dropout, matrix[r], matrix[r], band.keys, false);
    }
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ForBands(k, 1, [&](const Band& band, const View<T>& weights) {
      Weights(k, band, weights);
      Drop(k, band, weights);
      Mix<T>(weights, band.Keys(k.in(2)), band.Queries(k.out()), false);
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    for (const int i : {1, 2}) k.din(i).Zeroed();
    ForBands(k, 2, [&](const Band& band, const View<T>& weights) {
      const View<const T> dy = band.Queries(k.dout());
      const View<T> slopes = weights.Rows(weights.rows, 2 * weights.rows);
      Weights(k, band, weights);
      Scores(dy, band.Keys(k.in(2)), slopes);
      Drop(k, band, slopes);
      for (int64_t r = 0; r < band.queries; ++r) {
        const int64_t seen = Seen(band, slopes, r).rows;
        simd::SoftmaxGradient<T>({weights[r], seen, 1, 1}, false, slopes[r], slopes[r], false);
      }
      Scale(k, slopes);
      Drop(k, band, weights);
      if (k.din(0)) Mix<T>(slopes, band.Keys(k.in(1)), band.Queries<T>(k.din(0)), k.din(0).add());
      if (k.din(1)) Scatter<T>(slopes, band.Queries(k.in(0)), band.Keys<T>(k.din(1)));
      if (k.din(2)) Scatter<T>(weights, dy, band.Keys<T>(k.din(2)));
    });
  }
};

}  // namespace

Tensor Attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options) {
  internal::Require(options.dropout >= 0 && options.dropout <= 1, "Attention", "the dropout rate ",
                    options.dropout, " is not between 0 and 1");
  if (options.dropout == 0 || !IsTraining() || queries.rank() == 0) {
    return Apply(AttentionOp{options, Random(0)}, {queries, keys, values});
  }
  const int levels = queries.lod().levels();
  const AttentionOp op = {options, NextRandom(), options.dropout};
  if (levels == 0 && !internal::Access::IsSymbol(queries))
    return Apply(op, {queries, keys, values});
  return Apply(op, {queries, keys, values, internal::ItemKeys(queries, levels, false)});
}

}  // namespace lode
