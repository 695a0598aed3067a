// Attention as an op: its rule, its tangent and how it streams.
#include <algorithm>
#include <cmath>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/autograd/random_key.h"
#include "lode/autograd/tangent.h"
#include "lode/autograd/tape.h"
#include "lode/framework/tracer.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/attention.h"
#include "lode/ops/attention/form.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/layout.h"
#include "lode/ops/precision.h"
#include "lode/ops/sequence/item_keys.h"

namespace lode {
namespace {

namespace attention = internal::attention;
using attention::Form;
using internal::ShapeOf;

void OptionFields(FieldVisitor& visit, Form& form) {
  visit("heads", form.heads);
  visit("causal", form.causal);
  visit("scale", form.scale);
  visit("dropout", form.dropout);
  visit("window", form.window);
  visit("kv_heads", form.kv_heads);
  visit.Later("precision", form.precision, Precision::kFloat32);
  visit.Later("lookahead", form.lookahead, 0);
  visit.Later("slopes", form.has_slopes, false);
  visit.Later("relative_bias", form.has_table, false);
}

// `x` [N, heads * width] as [N, heads, width], and back.
Tensor ByHead(const Tensor& x, int64_t heads) { return Reshape(x, {-1, heads, x.dim(1) / heads}); }
Tensor Flat(const Tensor& x) { return Reshape(x, {-1, ShapeOf(x).cols()}); }

struct AttentionOp : Form {
  static constexpr OpTraits kTraits = {.name = "Attention"};
  static constexpr int kMostFactors = 16;

  void Fields(FieldVisitor& visit) {
    OptionFields(visit, *this);
    visit("factors", factors);
  }

  void CheckOptions(const Rule& rule) const {
    constexpr int64_t kLongest = int64_t{1} << 30;
    rule.Require(dropout >= 0 && dropout <= 1, "the dropout rate ", dropout,
                 " is not between 0 and 1");
    rule.Require(window.value_or(1) > 0 && window.value_or(1) <= kLongest, "the window is ",
                 window.value_or(1), ", but must be between 1 and ", kLongest);
    rule.Require(causal || !window,
                 "a window holds a row and those before it, so it needs .causal = true");
    rule.Require(lookahead >= 0 && lookahead <= kLongest, "the lookahead is ", lookahead,
                 ", but must be between 0 and ", kLongest);
    rule.Require(causal || lookahead == 0,
                 "without .causal = true a query sees all the keys, so there is no lookahead");
    rule.Require(internal::IsPrecision(precision), "there is no precision ", precision);
    rule.Require(factors >= 0 && factors <= kMostFactors && floats() < 61,
                 "has no derivative of order ", factors);
  }

  void CheckShapes(const Rule& rule) const {
    const Shape& q = rule.shape(0);
    const Shape& k = rule.shape(1);
    const Shape& v = rule.shape(2);
    const auto require = [&](bool condition, std::string_view advice) {
      rule.Require(condition,
                   "needs queries [Nq, D], keys [Nk, D] and values [Nk, Dv], but they are ", q,
                   ", ", k, " and ", v, "; ", advice);
    };
    require(q.rank() == 2 && k.rank() == 2 && v.rank() == 2, internal::kAboutPadding);
    require(rule.Same(k[0], v[0]), "each key has a value");
    require(key_heads() != heads || rule.Same(q[1], k[1]),
            "for keys with fewer heads, give kv_heads");
    rule.Require(!kv_heads || (key_heads() > 0 && heads % key_heads() == 0), "kv_heads, ",
                 key_heads(), ", does not divide the ", heads, " heads");
    if (heads > 0 && std::min({q[1], k[1], v[1]}) == Rule::kUnknown) return;
    rule.Require(heads > 0 && q[1] % heads == 0 && v[1] % key_heads() == 0, heads,
                 " heads do not divide the widths ", q[1], " and ", v[1]);
    rule.Require(heads <= std::max({q[1], v[1], int64_t{1}}), heads, " heads have no columns");
    for (int s = 0; s <= factors; ++s) CheckScore(rule, score(s));
  }

  void CheckScore(const Rule& rule, const Score& own) const {
    const Shape& q = rule.shape(own.queries);
    const Shape& k = rule.shape(own.keys);
    rule.Require(q.rank() == 2 && rule.Same(q[0], rule.shape(0)[0]) && q[1] % heads == 0 &&
                     rule.Same(k, Shape{rule.shape(1)[0], q[1] / heads * key_heads()}),
                 "the queries ", q, " have ", heads, " heads, but the keys ", k, " do not have ",
                 key_heads(), " of the same width");
    if (has_slopes) {
      rule.Require(rule.Same(rule.shape(own.slopes), Shape{heads}), "the slopes are ",
                   rule.shape(own.slopes), ", but must be [", heads, "], one for each head");
    }
    if (!has_table) return;
    const Shape& table = rule.shape(own.table);
    rule.Require(table.rank() == 2 && rule.Same(table[0], heads) &&
                     (table[1] == Rule::kUnknown || table[1] % 2 == 1),
                 "the relative bias is ", table, ", but must be [", heads,
                 ", 2 r + 1], for each head and each distance from -r to r");
  }

  void CheckSequences(const Rule& rule) const {
    const int level = internal::LevelOf(rule, 1);
    const LoD& own = rule.lod(0);
    const LoD& keys = rule.lod(1);
    rule.Require(
        rule.Same(rule.lod(2), keys) || (rule.lod(2).levels() == 0 && !rule.levels_matter(2)),
        "LoDs differ: the keys have ", keys, ", the values ", rule.lod(2));
    rule.Require(own.levels() == level || own.levels() == level + 1, "the keys have ", level + 1,
                 " LoD levels, so the queries need as many or one fewer, not ", own.levels());
    const int64_t count = own.levels() > level ? own.sequences(level) : rule.shape(0)[0];
    rule.Require(rule.Same(count, keys.sequences(level)), "there are queries for ", count,
                 " sequences, but keys for ", keys.sequences(level));
    rule.Require(rule.Same(own.Outer(level), keys.Outer(level)),
                 "the outer levels differ: the queries have ", own, ", the keys ", keys);
    rule.Require((!causal && biases() == 0) || own.levels() > level, causal ? "causal" : "a bias",
                 " needs queries with positions, but each is one row for a whole sequence");
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    CheckOptions(rule);
    const bool drops = dropout > 0;
    rule.Takes(floats() + (drops ? 1 : 0), floats() + (drops ? 3 : 1));
    const int last = rule.size() - 1;
    const int keys_end = EndsInPrecision(rule.size(), rule.dtype(last)) ? last : rule.size();
    rule.Require(drops ? keys_end > floats() && keys_end <= floats() + 2 : keys_end == floats(),
                 "cannot take these ", rule.size(), " operands");
    rule.Require(precision == Precision::kFloat32 || rule.dtype(0) == DType::kFloat32,
                 "the queries are ", rule.dtype(0), ", but only float32 can be multiplied in ",
                 precision);
    Operands alike;
    Operands lined_up;
    for (int i = 0; i < floats(); ++i) alike.Add(i);
    for (int i = 0; i < 3 + 2 * factors; ++i) lined_up.Add(i);
    if (keys_end > floats() + 1) lined_up.Add(floats() + 1);
    rule.SameDType(alike);
    rule.PerSequence(lined_up);
    CheckShapes(rule);
    const int64_t rows = rule.shape(0)[0];
    for (int i = floats(); i < keys_end; ++i) {
      rule.RequireIds(i, "the random keys");
      rule.Require(
          rule.Same(rule.shape(i).rows(), i == floats() ? 1 : rows) && rule.shape(i).cols() == 1,
          "the random keys are ", rule.shape(i));
    }
    CheckSequences(rule);
    const int64_t width = rule.shape(2)[1];
    rule.Output({rows, width == Rule::kUnknown ? width : width / key_heads() * heads}, rule.lod(0));
    rule.Saved({rows, 2 * heads});
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    attention::Forward(*this, k);
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    attention::Backward(*this, k);
  }

  // The operands of a score that is the tangent of score `s`, or none if that does not change.
  std::vector<Tensor> TangentOfScore(const Tangents& t, int s) const {
    const Score own = score(s);
    const auto changes = [&](int i) { return i >= 0 && t.changes(i); };
    std::vector<Tensor> left, right;
    for (const int i : {own.queries, own.keys}) {
      if (!changes(i) || t.in(i).dim(1) == 0) continue;
      left.push_back(ByHead(i == own.queries ? t.din(i) : t.in(own.queries), heads));
      right.push_back(ByHead(i == own.keys ? t.din(i) : t.in(own.keys), key_heads()));
    }
    if (left.empty() && !changes(own.slopes) && !changes(own.table)) return {};
    std::vector<Tensor> operands = {left.empty() ? t.din(own.queries) : Flat(Concat(left, 2)),
                                    left.empty() ? t.din(own.keys) : Flat(Concat(right, 2))};
    if (s == 0) operands[0] = operands[0] * ScaleFor(ShapeOf(t.in(0))[1]);
    for (const int i : {own.slopes, own.table}) {
      if (i >= 0) operands.push_back(t.din(i));
    }
    return operands;
  }

  // Applies it to `operands` with one more factor, whose operands are `factor`.
  Tensor WithFactor(std::vector<Tensor> operands, const std::vector<Tensor>& factor) const {
    operands.insert(operands.begin() + floats(), factor.begin() + 2, factor.end());
    operands.insert(operands.begin() + 3 + 2 * factors, factor.begin(), factor.begin() + 2);
    AttentionOp more = *this;
    ++more.factors;
    return Apply(more, operands);
  }

  // How the result changes with the scores: a weight's tangent is itself times its score's,
  // `change`, less the mean of those under the weights.
  Tensor ThroughSoftmax(const Tangents& t, const std::vector<Tensor>& operands,
                        const std::vector<Tensor>& change) const {
    AttentionOp plain = *this;
    plain.dropout = plain.factors = 0;
    const Tensor ones = internal::ZerosLike(Slice(t.in(2), 0, key_heads())) + 1;
    std::vector<Tensor> unweighed = {t.in(0), t.in(1), ones};
    for (int i = 0; i < biases(); ++i) unweighed.push_back(t.in(3 + 2 * factors + i));
    const Tensor mean = plain.WithFactor(unweighed, change);
    return WithFactor(operands, change) - Flat(ByHead(t.out(), heads) * Unsqueeze(mean, 2));
  }

  Tensor Tangent(const Tangents& t) const {
    std::vector<Tensor> operands(t.size());
    for (int i = 0; i < t.size(); ++i) operands[i] = t.in(i);
    Tensor sum;
    const auto add = [&](const Tensor& term) { sum = sum.defined() ? sum + term : term; };
    // It is linear in the values, and in each factor.
    const auto add_with = [&](absl::Span<const int> places, absl::Span<const Tensor> changes) {
      std::vector<Tensor> changed = operands;
      for (size_t i = 0; i < changes.size(); ++i) changed[places[i]] = changes[i];
      add(t.Again(changed));
    };
    for (int s = 0; s <= factors && t.out().dim(1) > 0; ++s) {
      const std::vector<Tensor> change = TangentOfScore(t, s);
      const auto [queries, keys, slopes, table] = score(s);
      if (change.empty()) continue;
      s == 0 ? add(ThroughSoftmax(t, operands, change))
             : add_with({queries, keys, has_slopes ? slopes : table, table}, change);
    }
    if (t.changes(2)) add_with({2}, {t.din(2)});
    return sum.defined() ? sum : internal::ZerosLike(t.out());
  }

  Reach InTime(absl::Span<const Shape> /*operands*/) const {
    Reach reach = {.same_everywhere = causal || biases() == 0, .ahead = lookahead};
    if (causal) {
      reach.start = 1 - window.value_or(1);
      reach.span = window.value_or(Reach::kAll);
    } else {
      reach.whole = {2};
      reach.advice =
          "each row sees the whole sequence; give it .causal = true, and a .window if sequences "
          "have no bound";
    }
    for (int s = 0; s <= factors; ++s) {
      reach.current.Add(score(s).queries);
      if (!causal) reach.whole.Add(score(s).keys);
    }
    if (dropout > 0) reach.current.Add(floats() + 1);  // The queries' names.
    return reach;
  }
  AttentionOp OnLastRows() const {
    AttentionOp op = *this;
    op.last_rows = true;
    return op;
  }

  template <class T>
  void Slide(const Kernel<T>& k, int64_t first) const {
    attention::Slide<T>(*this, k, {&k, 1}, first);
  }
  template <class T>
  void SlideBranches(const Kernel<T>& trunk, absl::Span<const Kernel<T>> branches,
                     int64_t first) const {
    attention::Slide(*this, trunk, branches, first);
  }
};

// Operands: those of `AttentionOp`, without the queries' names, which depend on whether this runs
// in a step.
struct AttentionWithDropoutOp : Form {
  static constexpr OpTraits kTraits = {.name = "AttentionWithDropout"};

  void Fields(FieldVisitor& visit) { OptionFields(visit, *this); }

  Tensor Compose(absl::Span<const Tensor> inputs) const {
    const int64_t more = std::ssize(inputs) - floats();
    internal::Require(more == 1 || more == 2, kTraits.name, "cannot take ", inputs.size(),
                      " operands");
    std::vector<Tensor> operands(inputs.begin(), inputs.end());
    const int levels = inputs[0].lod().levels();
    if (levels > 0 || internal::InStep(inputs[0]))
      operands.insert(operands.begin() + floats() + 1,
                      internal::ItemKeys(inputs[0], levels, false));
    return Apply(AttentionOp{*this}, operands);
  }
};

// `precision` is the scalar that has it, or undefined.
Tensor ApplyAttention(std::vector<Tensor> operands, const Tensor& precision,
                      const AttentionOptions& options) {
  internal::Require(options.dropout >= 0 && options.dropout <= 1, "Attention", "the dropout rate ",
                    options.dropout, " is not between 0 and 1");
  const bool drops = options.dropout > 0 && IsTraining() && operands[0].rank() > 0;
  const Form form = {.heads = options.heads,
                     .causal = options.causal,
                     .scale = options.scale,
                     .dropout = drops ? options.dropout : 0,
                     .window = options.window,
                     .kv_heads = options.kv_heads,
                     .lookahead = options.lookahead,
                     .has_slopes = options.slopes.defined(),
                     .has_table = options.relative_bias.defined(),
                     .precision = options.precision};
  for (const Tensor& optional :
       {options.slopes, options.relative_bias, drops ? internal::NextKey() : Tensor(), precision}) {
    if (optional.defined()) operands.push_back(optional);
  }
  return drops ? Apply(AttentionWithDropoutOp{form}, operands) : Apply(AttentionOp{form}, operands);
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
