#include "lode/ops/padding.h"

#include <vector>

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/index/take.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/layout.h"

namespace lode {
namespace {

using internal::LoDOf;
using internal::Repeats;
using internal::Taking;
using Inputs = absl::Span<const Tensor>;

// The padded length that `lengths` need: `given`, if they all fit that.
int64_t Room(std::string_view who, absl::Span<const int64_t> lengths,
             std::optional<int64_t> given) {
  int64_t room = given.value_or(0);
  internal::Require(room >= 0, who, "the padded length ", room, " is negative");
  for (size_t s = 0; s < lengths.size(); ++s) {
    if (!given) room = std::max(room, lengths[s]);
    internal::Require(lengths[s] >= 0 && lengths[s] <= room, who, "sequence ", +s, " has length ",
                      lengths[s], ", which is not between 0 and the padded length ", +room);
  }
  return room;
}

// Operands: x and, unless it is all `value`, the row to pad with.
struct PadOp {
  static constexpr OpTraits kTraits = {.name = "SequencePad"};
  std::optional<int64_t> length;
  double value = 0;

  void Fields(FieldVisitor& visit) {
    visit("length", length);
    visit("value", value);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 2);
    if (length) rule.PerSequence({0});
    const int level = internal::LevelOf(rule, 0);
    rule.SameDType(Operands::All());
    const Shape& x = rule.shape(0);
    if (rule.size() > 1) {
      rule.Require(rule.Same(rule.shape(1), x.Without(0)), "the padding row is ", rule.shape(1),
                   ", but x is ", x);
    }
    if (!rule.tracing()) return;
    if (rule.size() == 1) internal::ScalarLike(internal::Placeholder(rule, 0), value, kTraits.name);
    const LoD& lod = rule.lod(0);
    const int64_t room = Room(kTraits.name, lod.Lengths(level), length);
    const Shape padded = x.With(0, length || rule.has_lengths(0) ? room : Rule::kUnknown);
    rule.Result(padded.Inserting(0, lod.sequences(level)), lod.Outer(level));
  }

  Tensor Expand(Inputs inputs) const {
    const LoD& lod = LoDOf(inputs[0]);
    const int level = lod.levels() - 1;
    const std::vector<int64_t> lengths = lod.Lengths(level);
    const int64_t room = Room(kTraits.name, lengths, length);
    const Tensor& x = inputs[0];
    const Shape row = x.shape().With(0, 1);
    const bool zeros = inputs.size() == 1 && value == 0;
    std::vector<Tensor> sources = {x};
    if (!zeros) {
      sources.push_back(inputs.size() > 1 ? Reshape(inputs[1], row)
                                          : Tensor::Zeros(row, x.dtype()) +
                                                internal::ScalarLike(x, value, kTraits.name));
    }
    internal::CheckedElements({lengths.size(), room});
    Taking padded(sources, lod.levels(), zeros ? Repeats::kNone : Repeats::kPossible);
    for (int64_t begin = 0; const int64_t own : lengths) {
      padded.Take(begin, begin + own);
      zeros ? padded.TakeZeros(room - own) : padded.Repeat(0, room - own, 1);
      begin += own;
    }
    return Reshape(padded.Finish(), row.With(0, room).Inserting(0, std::ssize(lengths)))
        .WithLoD(lod.Outer(level));
  }

  Tensor Tangent(const Tangents& t) const {
    const PadOp zeros = {length};
    return t.changes(1) ? Apply(zeros, {t.din(0), t.din(1)}) : Apply(zeros, {t.din(0)});
  }
};

struct UnpadOp {
  static constexpr OpTraits kTraits = {.name = "SequenceUnpad", .linear = true};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    rule.PerSequence({0, 1});
    rule.RequireIds(1, "the lengths");
    rule.Require(rule.shape(0).rank() >= 2 && rule.Same(rule.shape(1), Shape{rule.shape(0)[0]}),
                 "needs [sequences, length, ...] and [sequences], but the operands are ",
                 rule.shape(0), " and ", rule.shape(1));
    rule.Require(rule.lod(0).levels() == 0 || rule.lod(1).levels() == 0 ||
                     rule.Same(rule.lod(0), rule.lod(1)),
                 "LoDs differ: ", rule.lod(0), " and ", rule.lod(1));
    const int levels = std::max(rule.lod(0).levels(), rule.lod(1).levels()) + 1;
    rule.Result(rule.shape(0).Without(1).With(0, Rule::kUnknown), internal::EmptyLoD(levels));
  }

  Tensor Expand(Inputs inputs) const {
    const Shape& shape = inputs[0].shape();
    const std::vector<int64_t> lengths = inputs[1].ToVector<int64_t>();
    Room(kTraits.name, lengths, shape[1]);
    const Tensor all =
        Reshape(inputs[0].WithLoD({}), shape.Without(1).With(0, shape[0] * shape[1]));
    Taking rows({&all, 1}, 0);
    for (int64_t s = 0; s < shape[0]; ++s) rows.Take(s * shape[1], s * shape[1] + lengths[s]);
    const LoD& outer = LoDOf(inputs[LoDOf(inputs[0]).levels() > 0 ? 0 : 1]);
    return rows.Finish(outer.Nest(LoD::FromLengths({lengths})));
  }
};

struct MaskOp {
  static constexpr OpTraits kTraits = {.name = "SequenceMask", .integers = true};
  std::optional<int64_t> width;

  void Fields(FieldVisitor& visit) { visit("width", width); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    if (width) rule.Rowwise({0});
    rule.RequireIds(0, "the lengths");
    rule.Require(rule.shape(0).rank() == 1, "the lengths must be a vector, not ", rule.shape(0));
    const int64_t room = Room(kTraits.name, rule.values<int64_t>(0), width);
    const bool known = width || rule.has_values(0) || rule.in_step(0);
    rule.Output({rule.shape(0)[0], known ? room : Rule::kUnknown}, rule.lod(0));
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const View<int64_t> out = k.out_ids();
    ParallelForEach(out.rows, out.cols + 5, [&](int64_t r) {
      const int64_t length = *k.ids(0)[r];
      k.Require(length >= 0 && length <= out.cols, "the length ", length,
                " is not between 0 and the width ", out.cols);
      for (int64_t c = 0; c < out.cols; ++c) out[r][c] = c < length;
    });
  }
};

}  // namespace

Tensor SequencePad(const Tensor& x, const PadOptions& options) {
  const PadOp op = {options.length, options.value};
  return options.row.defined() ? Apply(op, {x, options.row}) : Apply(op, {x});
}

Tensor SequenceUnpad(const Tensor& padded, const Tensor& lengths) {
  return Apply(UnpadOp{}, {padded, lengths});
}

Tensor SequenceMask(const Tensor& lengths, std::optional<int64_t> width) {
  return Apply(MaskOp{width}, {lengths});
}

}  // namespace lode
