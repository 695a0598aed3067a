#include "lode/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/autograd/random_key.h"
#include "lode/autograd/tangent.h"
#include "lode/autograd/tape.h"
#include "lode/framework/random.h"
#include "lode/framework/tracer.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/dropout.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/layout.h"
#include "lode/ops/precision.h"
#include "lode/ops/sequence/band.h"
#include "lode/ops/sequence/item_keys.h"
#include "lode/ops/simd/mask.h"
#include "lode/ops/simd/reduce.h"

namespace lode {
namespace {

namespace simd = internal::simd;
using internal::Band;
using internal::ShapeOf;

void OptionFields(FieldVisitor& visit, AttentionOptions& options) {
  visit("heads", options.heads);
  visit("causal", options.causal);
  visit("scale", options.scale);
  visit("dropout", options.dropout);
  visit("window", options.window);
  visit("kv_heads", options.kv_heads);
  // A stream's state names its model by the fields that are saved.
  if (visit.loading() || options.precision != Precision::kFloat32)
    visit("precision", options.precision);
}

// `x` [N, heads * width] as [N, heads, width], and back.
Tensor ByHead(const Tensor& x, int64_t heads) { return Reshape(x, {-1, heads, x.dim(1) / heads}); }
Tensor Flat(const Tensor& x) { return Reshape(x, {-1, ShapeOf(x).cols()}); }

// Operands: queries, keys and values; two for each factor; for dropout, a random key and a name for
// each query unless its row will do; and perhaps a float scalar, whose precision it then takes.
//
// A factor multiplies each weight, after the softmax, by the score of a further query and key. The
// tangent of the weights is such a factor, so derivatives of any order are this op again.
struct AttentionOp {
  static constexpr OpTraits kTraits = {.name = "Attention", .reads_outputs = {}};
  static constexpr int kMostFactors = 16;
  AttentionOptions options;  // With the rate of dropout that is in force.
  int factors = 0;
  bool last_rows = false;  // Whether the queries end with the keys, rather than start with them.

  int64_t kv_heads() const { return options.kv_heads.value_or(options.heads); }
  // The operand that has the queries of factor `f`; its keys follow.
  static int Factor(int f) { return 3 + 2 * f; }
  // Whether the last of `count` operands, which has this dtype, is that scalar.
  bool EndsInPrecision(int count, DType last) const {
    return count > Factor(factors) && internal::IsFloat(last);
  }
  template <class T>
  bool Rounds(const Kernel<T>& k) const {
    const internal::Operand& last = k.call().in(k.size() - 1);
    const Precision precision =
        EndsInPrecision(k.size(), last.type->dtype) ? last.precision() : options.precision;
    return precision == Precision::kBfloat16 &&
           !internal::IsNarrow(k.in(0).cols / options.heads, k.in(2).cols / kv_heads());
  }
  double ScaleFor(int64_t columns) const {
    return options.scale.value_or(1 / std::sqrt(std::max<int64_t>(columns / options.heads, 1)));
  }

  void Fields(FieldVisitor& visit) {
    OptionFields(visit, options);
    visit("factors", factors);
  }

  void CheckOptions(const Rule& rule) const {
    constexpr int64_t kLongest = int64_t{1} << 30;
    rule.Require(options.dropout >= 0 && options.dropout <= 1, "the dropout rate ", options.dropout,
                 " is not between 0 and 1");
    const int64_t window = options.window.value_or(1);
    rule.Require(window > 0 && window <= kLongest, "the window is ", window,
                 ", but must be between 1 and ", kLongest);
    rule.Require(options.causal || !options.window,
                 "a window holds a row and those before it, so it needs .causal = true");
    rule.Require(internal::IsPrecision(options.precision), "there is no precision ",
                 options.precision);
    rule.Require(factors >= 0 && factors <= kMostFactors, "has no derivative of order ", factors);
  }

  void CheckShapes(const Rule& rule) const {
    const Shape& q = rule.shape(0);
    const Shape& k = rule.shape(1);
    const Shape& v = rule.shape(2);
    const int64_t heads = options.heads;
    rule.Require(q.rank() == 2 && k.rank() == 2 && v.rank() == 2 && rule.Same(k[0], v[0]) &&
                     (kv_heads() != heads || rule.Same(q[1], k[1])),
                 "needs queries [Nq, D], keys [Nk, D] and values [Nk, Dv], but they are ", q, ", ",
                 k, " and ", v, "; for keys with fewer heads, give kv_heads");
    rule.Require(!options.kv_heads || (kv_heads() > 0 && heads % kv_heads() == 0), "kv_heads, ",
                 kv_heads(), ", does not divide the ", heads, " heads");
    if (heads > 0 && std::min({q[1], k[1], v[1]}) == Rule::kUnknown) return;
    rule.Require(heads > 0 && q[1] % heads == 0 && v[1] % kv_heads() == 0, heads,
                 " heads do not divide the widths ", q[1], " and ", v[1]);
    rule.Require(heads <= std::max({q[1], v[1], int64_t{1}}), heads, " heads have no columns");
    for (int f = -1; f < factors; ++f) {
      const Shape& a = f < 0 ? q : rule.shape(Factor(f));
      const Shape& b = f < 0 ? k : rule.shape(Factor(f) + 1);
      rule.Require(a.rank() == 2 && rule.Same(a[0], q[0]) && a[1] % heads == 0 &&
                       rule.Same(b, Shape{k[0], a[1] / heads * kv_heads()}),
                   "the queries ", a, " have ", heads, " heads, but the keys ", b, " do not have ",
                   kv_heads(), " of the same width");
    }
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    CheckOptions(rule);
    const int floats = Factor(factors);
    const bool drops = options.dropout > 0;
    rule.Takes(floats + (drops ? 1 : 0), floats + (drops ? 3 : 1));
    const int last = rule.size() - 1;
    const int keys_end = EndsInPrecision(rule.size(), rule.dtype(last)) ? last : rule.size();
    rule.Require(drops ? keys_end > floats && keys_end <= floats + 2 : keys_end == floats,
                 "cannot take these ", rule.size(), " operands");
    rule.Require(options.precision == Precision::kFloat32 || rule.dtype(0) == DType::kFloat32,
                 "the queries are ", rule.dtype(0), ", but only float32 can be multiplied in ",
                 options.precision);
    Operands lined_up;
    for (int i = 0; i < floats; ++i) lined_up.Add(i);
    rule.SameDType(lined_up);
    if (keys_end > floats + 1) lined_up.Add(floats + 1);
    rule.PerSequence(lined_up);
    CheckShapes(rule);
    const int64_t rows = rule.shape(0)[0];
    for (int i = floats; i < keys_end; ++i) {
      rule.RequireIds(i, "the random keys");
      rule.Require(
          rule.Same(rule.shape(i).rows(), i == floats ? 1 : rows) && rule.shape(i).cols() == 1,
          "the random keys are ", rule.shape(i));
    }

    const int level = internal::LevelOf(rule, 1);
    const LoD& own = rule.lod(0);
    const LoD& keys = rule.lod(1);
    rule.Require(
        rule.Same(rule.lod(2), keys) || (rule.lod(2).levels() == 0 && !rule.levels_matter(2)),
        "LoDs differ: the keys have ", keys, ", the values ", rule.lod(2));
    rule.Require(own.levels() == level || own.levels() == level + 1, "the keys have ", level + 1,
                 " LoD levels, so the queries need as many or one fewer, not ", own.levels());
    const int64_t count = own.levels() > level ? own.sequences(level) : rows;
    rule.Require(rule.Same(count, keys.sequences(level)), "there are queries for ", count,
                 " sequences, but keys for ", keys.sequences(level));
    rule.Require(rule.Same(own.Outer(level), keys.Outer(level)),
                 "the outer levels differ: the queries have ", own, ", the keys ", keys);
    rule.Require(!options.causal || own.levels() > level,
                 "causal needs queries with positions, but each is one row for a whole sequence");
    const int64_t width = rule.shape(2)[1];
    rule.Output({rows, width == Rule::kUnknown ? width : width / kv_heads() * options.heads}, own);
  }

  // Calls `body(band, room)` for every band, with room for `buffers` matrices of its weights. One
  // task takes all the bands of `share` heads of a sequence, in order.
  template <class T, class Body>
  void ForBands(const Kernel<T>& k, int buffers, int64_t share, const Body& body) const {
    const int level = k.lod(1).levels() - 1;
    const absl::Span<const int64_t> keys = k.lod(1).Offsets(level);
    const int64_t* offsets = k.lod(0).levels() > level ? k.lod(0).Offsets(level).data() : nullptr;
    const bool rounds = Rounds(k);
    const auto whole = [&](int64_t s) {
      Band band = {.options = &options,
                   .rounds = rounds,
                   .query = offsets != nullptr ? offsets[s] : s,
                   .queries = offsets != nullptr ? offsets[s + 1] - offsets[s] : 1,
                   .key = keys[s],
                   .keys = keys[s + 1] - keys[s]};
      if (last_rows) band.lead = band.keys - band.queries;
      return band;
    };
    const int64_t sequences = std::ssize(keys) - 1;
    int64_t pairs = 0;
    int64_t room = 0;
    for (int64_t s = 0; s < sequences; ++s) {
      pairs += whole(s).queries * whole(s).MostKeys();
      room = std::max(room, whole(s).MostWeights());
    }
    const int64_t width = k.in(0).cols / options.heads + k.in(2).cols / kv_heads();
    const int64_t cycles = pairs / std::max<int64_t>(sequences, 1) * buffers * (width / 8 + 4);
    const int64_t parts = options.heads / share;
    ParallelFor(sequences * parts, share * (cycles + 200), [&](int64_t begin, int64_t end) {
      const Scratch<T> scratch(buffers * room);
      for (int64_t task = begin; task < end; ++task) {
        whole(task / parts).Cut(task % parts * share, share, scratch.data(), body);
      }
    });
  }

  template <class T>
  void Scale(const Kernel<T>& k, const View<T>& scores) const {
    const auto scale = static_cast<T>(ScaleFor(k.in(0).cols));
    simd::Zip<T>(simd::Binary::kMultiply, scores, {&scale, 0, true}, scores, false);
  }

  template <class T>
  void Weights(const Kernel<T>& k, const Band& band, const View<T>& weights) const {
    band.Scores(k.in(0), k.in(1), weights);
    Scale(k, weights);
    ParallelForEach(band.queries, 3 * band.keys, [&](int64_t r) {
      const View<T> seen = band.Seen(weights, r);
      simd::Softmax<T>(seen, false, seen.data);
    });
  }

  template <class T>
  void Drop(const Kernel<T>& k, const Band& band, const View<T>& matrix) const {
    if (options.dropout == 0) return;
    const int key = Factor(factors);
    const Random random(*k.ids(key).data);
    const bool named = k.size() > key + 1 && k.call().in(key + 1).type->dtype == DType::kInt64;
    for (int64_t r = 0; r < band.queries; ++r) {
      const int64_t row = band.query + r;
      const int64_t name = named ? *k.ids(key + 1)[row] : row;
      const View<T> seen = band.Seen(matrix, r);
      simd::Mask<T>(random.Split(name).Bits(band.head), options.dropout, seen.data, seen.data,
                    seen.rows, false);
    }
  }

  // Multiplies `matrix` by each factor except that one. `room` is another matrix.
  template <class T>
  void Weigh(const Kernel<T>& k, const Band& band, const View<T>& matrix, const View<T>& room,
             int except = -1) const {
    for (int f = 0; f < factors; ++f) {
      if (f == except) continue;
      band.Scores(k.in(Factor(f)), k.in(Factor(f) + 1), room);
      band.ZeroUnseen(room);
      simd::Zip<T>(simd::Binary::kMultiply, matrix, room, matrix, false);
    }
  }

  // The matrix `i` places after `first` in a band's room.
  template <class T>
  static View<T> Next(const View<T>& first, int i) {
    return first.Rows(i * first.rows, (i + 1) * first.rows);
  }

  template <class T>
  void Attend(const Kernel<T>& k, const Band& band, const View<T>& weights) const {
    Weights(k, band, weights);
    Drop(k, band, weights);
    Weigh(k, band, weights, Next(weights, 1));
    band.Mix<T>(weights, k.in(2), k.out(), false);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ForBands(k, factors > 0 ? 2 : 1, 1,
             [&](const Band& band, const View<T>& weights) { Attend(k, band, weights); });
  }

  // A task has all the heads that share some keys, and so owns their gradients.
  template <class T>
  void Backward(const Kernel<T>& k) const {
    for (const int i : {1, 2}) k.din(i).Zeroed();
    for (int f = 0; f < factors; ++f) k.din(Factor(f) + 1).Zeroed();
    const auto unwind = [&](const Band& band, const View<T>& weights) {
      const auto to_scores = [&](const View<T>& slopes, int q) {
        if (k.din(q)) band.Mix<T>(slopes, k.in(q + 1), k.din(q), k.din(q).add());
        if (k.din(q + 1)) band.Scatter<T>(slopes, k.in(q), k.din(q + 1));
      };
      const View<T> slopes = Next(weights, 1);
      const View<T> room = Next(weights, 2);
      Weights(k, band, weights);
      band.Scores(k.dout(), k.in(2), slopes);
      Drop(k, band, slopes);
      for (int f = 0; f < factors; ++f) {
        const View<T> own = Next(weights, 3);
        simd::Zip<T>(simd::Binary::kMultiply, slopes, weights, own, false);
        band.ZeroUnseen(own);
        Weigh(k, band, own, room, f);
        to_scores(own, Factor(f));
      }
      Weigh(k, band, slopes, room);
      for (int64_t r = 0; r < band.queries; ++r) {
        T* own = band.Seen(slopes, r).data;
        simd::SoftmaxGradient<T>(band.Seen(weights, r), false, own, own, false);
      }
      Scale(k, slopes);
      to_scores(slopes, 0);
      if (!k.din(2)) return;
      Drop(k, band, weights);
      Weigh(k, band, weights, room);
      band.Scatter<T>(weights, k.dout(), k.din(2));
    };
    ForBands(k, factors > 0 ? 4 : 2, options.heads / kv_heads(), unwind);
  }

  // How the result changes with the scores: a weight's tangent is itself times its score's, less
  // the mean of those under the weights.
  Tensor ThroughSoftmax(const Tangents& t, std::vector<Tensor> operands) const {
    std::vector<Tensor> left, right;
    for (const int i : {0, 1}) {
      if (!t.changes(i)) continue;
      left.push_back(ByHead(i == 0 ? t.din(0) : t.in(0), options.heads));
      right.push_back(ByHead(i == 1 ? t.din(1) : t.in(1), kv_heads()));
    }
    const Tensor a = Flat(Concat(left, 2)) * ScaleFor(ShapeOf(t.in(0))[1]);
    const Tensor b = Flat(Concat(right, 2));
    operands.insert(operands.begin() + Factor(factors), {a, b});
    AttentionOp plain = {options, 1, last_rows};
    plain.options.dropout = 0;
    const Tensor ones = internal::ZerosLike(Slice(t.in(1), 0, kv_heads())) + 1;
    const Tensor mean = Apply(plain, {t.in(0), t.in(1), ones, a, b});
    return Apply(AttentionOp{options, factors + 1, last_rows}, operands) -
           Flat(ByHead(t.out(), options.heads) * Unsqueeze(mean, 2));
  }

  Tensor Tangent(const Tangents& t) const {
    std::vector<Tensor> operands(t.size());
    for (int i = 0; i < t.size(); ++i) operands[i] = t.in(i);
    Tensor sum;
    if ((t.changes(0) || t.changes(1)) && t.in(0).dim(1) > 0 && t.out().dim(1) > 0)
      sum = ThroughSoftmax(t, operands);
    // It is linear in each of the others.
    for (int i = 2; i < Factor(factors); ++i) {
      if (!t.changes(i)) continue;
      operands[i] = t.din(i);
      sum = sum.defined() ? sum + t.Again(operands) : t.Again(operands);
      operands[i] = t.in(i);
    }
    return sum.defined() ? sum : internal::ZerosLike(t.out());
  }

  Reach InTime(absl::Span<const Shape> /*operands*/) const {
    internal::Require(options.causal, kTraits.name,
                      "each row sees the whole sequence, so it cannot stream; give it .causal = "
                      "true, and a .window if sequences have no bound");
    Reach reach = {.start = 1 - options.window.value_or(1),
                   .span = options.window.value_or(Reach::kAll),
                   .current = {0},
                   .same_everywhere = true};
    for (int f = 0; f < factors; ++f) reach.current.Add(Factor(f));
    if (options.dropout > 0)
      reach.current.Add(Factor(factors) + 1);  // The queries' names, for dropout.
    return reach;
  }
  AttentionOp OnLastRows() const { return {options, factors, true}; }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t first) const {
    Band all = {
        .options = &options, .rounds = Rounds(k), .queries = k.out().rows, .keys = k.in(1).rows};
    const Scratch<T> room((factors > 0 ? 2 : 1) * all.MostWeights());
    const int64_t history = all.keys - all.queries;
    all.lead = std::min(history, first);
    all.key = history - all.lead;
    all.keys -= all.key;
    all.Cut(0, options.heads, room.data(),
            [&](const Band& band, const View<T>& weights) { Attend(k, band, weights); });
  }
};

// Operands: queries, keys, values, a random key, and perhaps a precision's scalar. What names a
// query depends on whether this runs in a step.
struct AttentionWithDropoutOp {
  static constexpr OpTraits kTraits = {.name = "AttentionWithDropout"};
  AttentionOptions options;

  void Fields(FieldVisitor& visit) { OptionFields(visit, options); }

  Tensor Compose(absl::Span<const Tensor> inputs) const {
    internal::Require(inputs.size() == 4 || inputs.size() == 5, kTraits.name, "cannot take ",
                      inputs.size(), " operands");
    std::vector<Tensor> operands(inputs.begin(), inputs.end());
    const int levels = inputs[0].lod().levels();
    if (levels > 0 || internal::InStep(inputs[0]))
      operands.insert(operands.begin() + 4, internal::ItemKeys(inputs[0], levels, false));
    return Apply(AttentionOp{options}, operands);
  }
};

// `precision` is the scalar that has it, or undefined.
Tensor ApplyAttention(std::vector<Tensor> operands, const Tensor& precision,
                      AttentionOptions options) {
  internal::Require(options.dropout >= 0 && options.dropout <= 1, "Attention", "the dropout rate ",
                    options.dropout, " is not between 0 and 1");
  const bool drops = options.dropout > 0 && IsTraining() && operands[0].rank() > 0;
  if (drops) operands.push_back(internal::NextKey());
  if (precision.defined()) operands.push_back(precision);
  if (drops) return Apply(AttentionWithDropoutOp{options}, operands);
  options.dropout = 0;
  return Apply(AttentionOp{options}, operands);
}

}  // namespace

Tensor Attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options) {
  return ApplyAttention({queries, keys, values}, {}, options);
}

Tensor internal::AttentionLike(const Tensor& weight, const Tensor& queries, const Tensor& keys,
                               const Tensor& values, const AttentionOptions& options) {
  return ApplyAttention({queries, keys, values}, PrecisionOf(weight), options);
}

}  // namespace lode
