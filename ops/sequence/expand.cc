#include "lode/ops/sequence_expand.h"

#include "lode/autograd/apply.h"
#include "lode/ops/index/take.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/reduce.h"

namespace lode {
namespace {

struct ExpandAsOp {
  static constexpr OpTraits kTraits = {.name = "SequenceExpandAs",
                                       .integers = true,
                                       .reads_inputs = {},
                                       .reads_outputs = {},
                                       .constant = {1},
                                       .linear = true};
  int level = 0;

  void Fields(FieldVisitor& visit) { visit("level", level); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    rule.PerSequence({0, 1});
    const int own = internal::LevelOf(rule, 1, level);
    const Shape& x = rule.shape(0);
    const LoD& like = rule.lod(1);
    rule.Require(x.rank() > 0 && rule.Same(x[0], like.sequences(own)), "x is ", x,
                 ", but needs a row for each of the ", like.sequences(own), " sequences of level ",
                 own);
    const bool bare = rule.lod(0).levels() == 0 && !rule.in_step(0);
    rule.Require(bare || rule.Same(rule.lod(0), like.Outer(own)), "the LoD of x, ", rule.lod(0),
                 ", is not the levels above level ", own, " of ", like);
    rule.Output(x.With(0, like.rows()), like);
  }

  // Calls `body(i, blocks)` for each row of x.
  template <class T, class Body>
  void ForRows(const Kernel<T>& k, const Body& body) const {
    const LoD& lod = k.out_lod();
    // The innermost level costs no allocation, which a stream's `WithinRows` relies on.
    const int own = internal::FromOutermost(level, lod);
    std::vector<int64_t> outer;
    if (own + 1 < lod.levels()) outer = internal::OffsetsAt(lod, own, lod.levels());
    const internal::Blocks blocks(outer.empty() ? lod.Offsets(own) : outer, k.out().cols);
    blocks.ForEach(1, [&](int64_t i) { body(i, blocks); });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ForRows(k, [&](int64_t i, const internal::Blocks& blocks) {
      internal::CopyRows<T>({k.in(0)[i], 0, k.out().cols == 1}, blocks.Of(k.out(), i));
    });
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    ForRows(k, [&](int64_t i, const internal::Blocks& blocks) {
      internal::SumBlock(blocks.Of(k.dout(), i), k.din(0)[i], k.din(0).add());
    });
  }

  Reach InTime(absl::Span<const Shape> /*operands*/) const {
    return {.current = {1},
            .same_everywhere = true,
            .whole = {0},
            .advice =
                "the row that it repeats must be known before the stream starts; make that a "
                "further input"};
  }
  template <class T>
  void Slide(const Kernel<T>& k, int64_t /*first*/) const {
    internal::CopyRows<T>({k.in(0).data, 0}, k.out());
  }
};

struct ExpandOp {
  static constexpr OpTraits kTraits = {.name = "SequenceExpand", .constant = {1}, .linear = true};
  int level = 0;

  void Fields(FieldVisitor& visit) { visit("level", level); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    const int own = internal::LevelOf(rule, 1, level);
    const int64_t items = internal::ItemsOf(rule, 0);
    rule.Require(rule.Same(items, rule.lod(1).sequences(own)), "x has ", items,
                 " items, but level ", own, " of the other operand has ",
                 rule.lod(1).sequences(own), " sequences");
    internal::ResultIsRegrouped(rule, rule.lod(0).levels());
  }

  Tensor Expand(absl::Span<const Tensor> inputs) const {
    const LoD like = inputs[1].lod();
    const std::vector<int64_t> counts = like.Lengths(internal::FromOutermost(level, like));
    const bool are_rows = internal::LoDOf(inputs[0]).levels() == 0;
    internal::Taking items(inputs.first(1), 0,
                           are_rows ? internal::Repeats::kNone : internal::Repeats::kPossible);
    for (int64_t i = 0; i < std::ssize(counts); ++i) {
      if (are_rows) items.Repeat(i, counts[i]);
      for (int64_t copy = 0; !are_rows && copy < counts[i]; ++copy) items.Take(i, i + 1);
    }
    return items.Finish();
  }
};

}  // namespace

Tensor SequenceExpandAs(const Tensor& x, const Tensor& like, int level) {
  return Apply(ExpandAsOp{level}, {x, like});
}

internal::Op internal::SequenceExpandAsOp() { return Op::Of(ExpandAsOp{}); }

Tensor SequenceExpand(const Tensor& x, const Tensor& like, int level) {
  return Apply(ExpandOp{level}, {x, like});
}

}  // namespace lode
