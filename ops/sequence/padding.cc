#include "lode/ops/padding.h"

#include <numeric>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/layout.h"

namespace lode {
namespace {

using internal::LoDOf;
using Inputs = absl::Span<const Tensor>;

// The padded length that `lengths` need: `given`, if they all fit that.
int64_t Room(std::string_view who, absl::Span<const int64_t> lengths,
             std::optional<int64_t> given) {
  int64_t room = given.value_or(0);
  internal::Require(room >= 0, who, "the padded length ", room, " is negative");
  for (size_t s = 0; s < lengths.size(); ++s) {
    if (!given) room = std::max(room, lengths[s]);
    internal::Require(lengths[s] >= 0 && lengths[s] <= room, who, "sequence ", s, " has length ",
                      lengths[s], ", which is not between 0 and the padded length ", room);
  }
  return room;
}

// Operands: x and, unless it is zeros, the row to pad with.
struct PadOp {
  static constexpr OpTraits kTraits = {.name = "SequencePad"};
  std::optional<int64_t> length;

  void Infer(Rule& rule) const {
    if (length) rule.PerSequence({0});
    internal::LevelOf(rule, 0);
    rule.SameDType(Operands::All());
    if (rule.size() == 1) return;
    rule.Require(rule.shape(1) == rule.shape(0).Without(0), "the padding row is ", rule.shape(1),
                 ", but x is ", rule.shape(0));
  }

  Tensor Expand(Inputs inputs) const {
    const LoD& lod = LoDOf(inputs[0]);
    const int level = lod.levels() - 1;
    const std::vector<int64_t> lengths = lod.Lengths(level);
    const int64_t room = Room(kTraits.name, lengths, length);
    Tensor source = inputs[0].WithLoD({});
    const Shape row = source.shape().With(0, 1);
    if (inputs.size() > 1) source = Concat({source, Reshape(inputs[1], row)}, 0);
    std::vector<int64_t> rows(internal::CheckedElements({lengths.size(), room}),
                              inputs.size() > 1 ? lod.rows() : -1);
    for (int64_t s = 0; s < std::ssize(lengths); ++s) {
      std::iota(rows.data() + s * room, rows.data() + s * room + lengths[s], lod.Offsets(level)[s]);
    }
    return Reshape(internal::TakeRows(source, rows),
                   row.With(0, room).Inserting(0, std::ssize(lengths)))
        .WithLoD(lod.Outer(level));
  }
};

struct UnpadOp {
  static constexpr OpTraits kTraits = {.name = "SequenceUnpad"};

  void Infer(Rule& rule) const {
    rule.PerSequence({0, 1});
    rule.RequireIds(1, "the lengths");
    rule.Require(rule.shape(0).rank() >= 2 && rule.shape(1) == Shape{rule.shape(0)[0]},
                 "needs [sequences, length, ...] and [sequences], but the operands are ",
                 rule.shape(0), " and ", rule.shape(1));
    rule.Require(
        rule.lod(0).levels() == 0 || rule.lod(1).levels() == 0 || rule.lod(0) == rule.lod(1),
        "LoDs differ: ", rule.lod(0), " and ", rule.lod(1));
  }

  Tensor Expand(Inputs inputs) const {
    const Shape& shape = inputs[0].shape();
    const std::vector<int64_t> lengths = inputs[1].ToVector<int64_t>();
    Room(kTraits.name, lengths, shape[1]);
    std::vector<int64_t> rows;
    for (int64_t s = 0; s < shape[0]; ++s) {
      for (int64_t i = 0; i < lengths[s]; ++i) rows.push_back(s * shape[1] + i);
    }
    const LoD& outer = LoDOf(inputs[LoDOf(inputs[0]).levels() > 0 ? 0 : 1]);
    return internal::TakeRows(
        Reshape(inputs[0].WithLoD({}), shape.Without(1).With(0, shape[0] * shape[1])), rows,
        outer.Nest(LoD::FromLengths({lengths})), internal::Repeats::kNone);
  }
};

struct MaskOp {
  static constexpr OpTraits kTraits = {.name = "SequenceMask", .integers = true};
  std::optional<int64_t> width;

  void Infer(Rule& rule) const {
    if (width) rule.Rowwise({0});
    rule.RequireIds(0, "the lengths");
    rule.Require(rule.shape(0).rank() == 1, "the lengths must be a vector, not ", rule.shape(0));
    rule.Output({rule.shape(0)[0], Room(kTraits.name, rule.values<int64_t>(0), width)},
                rule.lod(0));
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
  const PadOp op = {options.length};
  if (options.row.defined()) return Apply(op, {x, options.row});
  if (options.value == 0 || x.rank() == 0) return Apply(op, {x});
  const Tensor value = internal::ScalarLike(x, options.value, PadOp::kTraits.name);
  return Apply(op, {x, Tensor::Zeros(internal::ShapeOf(x).Without(0), x.dtype()) + value});
}

Tensor SequenceUnpad(const Tensor& padded, const Tensor& lengths) {
  return Apply(UnpadOp{}, {padded, lengths});
}

Tensor SequenceMask(const Tensor& lengths, std::optional<int64_t> width) {
  return Apply(MaskOp{width}, {lengths});
}

}  // namespace lode
