// The ops that give one row for each innermost sequence.
#include "lode/autograd/apply.h"
#include "lode/ops/cumulative.h"
#include "lode/ops/dense/reduction.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/reduce.h"
#include "lode/ops/sequence.h"
#include "lode/ops/sequence_expand.h"

namespace lode {
namespace {

using internal::Blocks;
using internal::reduction::AtWinners;
using internal::reduction::Mode;

struct SequencePoolOp {
  static constexpr OpTraits kTraits = {.name = "SequencePool", .integers = true};
  Mode mode = Mode::kSum;

  void Fields(FieldVisitor& visit) { visit("mode", mode); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.PerSequence({0});
    rule.Require(mode <= Mode::kLast, "there is no mode ", static_cast<int>(mode));
    const int level = internal::LevelOf(rule, 0);
    rule.Require(internal::IsFloat(rule.dtype(0)) || (mode != Mode::kMean && mode != Mode::kSqrt),
                 "there is no kernel for int64 in the modes that divide; convert it with Cast");
    rule.Output(rule.shape(0).With(0, rule.lod(0).sequences(level)), rule.lod(0).Outer(level));
  }

  template <class T>
  static Blocks Cut(const Kernel<T>& k) {
    return {k.lod(0).Offsets(k.lod(0).levels() - 1), k.in(0).cols};
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    ReduceForward(mode, Cut(k), k);
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    ReduceBackward(mode, Cut(k), k);
  }

  Tensor Tangent(const Tangents& t) const {
    if (mode != Mode::kMax) return t.Again({t.din(0)});
    const auto count = [](const Tensor& hits) { return SequenceCumulativeSum(hits); };
    return SequencePool(AtWinners(t, SequenceExpandAs(t.out(), t.in(0)), count), Pool::kSum);
  }
};

struct SequenceArgmaxOp {
  static constexpr OpTraits kTraits = {.name = "SequenceArgmax", .integers = true};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.PerSequence({0});
    const int level = internal::LevelOf(rule, 0);
    rule.Output(rule.shape(0).With(0, rule.lod(0).sequences(level)), rule.lod(0).Outer(level),
                DType::kInt64);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    internal::reduction::FindExtremes(/*least=*/false, SequencePoolOp::Cut(k), k);
  }
};

// Operands: x, and a position for each of its innermost sequences.
struct SequenceGatherOp {
  static constexpr OpTraits kTraits = {.name = "SequenceGather",
                                       .integers = true,
                                       .reads_inputs = {1},
                                       .reads_outputs = {},
                                       .linear = true};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    rule.PerSequence({0, 1});
    const int level = internal::LevelOf(rule, 0);
    const int64_t count = rule.lod(0).sequences(level);
    const LoD outer = rule.lod(0).Outer(level);
    rule.RequireIds(1, "the positions");
    rule.Require(rule.Same(rule.shape(1), Shape{count}), "the positions are ", rule.shape(1),
                 ", but there must be one for each of the ", count, " innermost sequences");
    rule.Require(
        (rule.lod(1).levels() == 0 && !rule.levels_matter(1)) || rule.Same(rule.lod(1), outer),
        "LoDs differ: the sequences are grouped as ", outer, ", the positions as ", rule.lod(1));
    rule.Output(rule.shape(0).With(0, count), outer);
  }

  // Calls `body(s, row)` with the row that each sequence gives, or -1 if it is empty.
  template <class T, class Body>
  static void ForSequences(const Kernel<T>& k, const Body& body) {
    const absl::Span<const int64_t> offsets = k.lod(0).Offsets(-1);
    ParallelForEach(k.ids(1).rows, k.in(0).cols + 10, [&](int64_t s) {
      const int64_t position = *k.ids(1)[s];
      const int64_t length = offsets[s + 1] - offsets[s];
      k.Require(length == 0 ? position == -1 : position >= 0 && position < length, "position ",
                position, " is out of range for sequence ", s, ", of length ", length);
      body(s, length == 0 ? -1 : offsets[s] + position);
    });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ForSequences(k, [x = k.in(0), y = k.out()](int64_t s, int64_t row) {
      row < 0 ? y.Rows(s, s + 1).Fill(0) : internal::CopyRow(x[row], y[s], y.cols);
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    ForSequences(k, [dx = k.din(0).Zeroed(), dy = k.dout()](int64_t s, int64_t row) {
      if (row >= 0) internal::CopyRow(dy[s], dx[row], dy.cols, true);
    });
  }
};

}  // namespace

Tensor SequenceArgmax(const Tensor& x) { return Apply(SequenceArgmaxOp{}, {x}); }

Tensor SequenceGather(const Tensor& x, const Tensor& positions) {
  return Apply(SequenceGatherOp{}, {x, positions});
}

Tensor SequencePool(const Tensor& x, Pool mode) {
  return Apply(SequencePoolOp{static_cast<Mode>(mode)}, {x});
}

}  // namespace lode
