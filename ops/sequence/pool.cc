#include "lode/autograd/apply.h"
#include "lode/ops/cumulative.h"
#include "lode/ops/dense/reduction.h"
#include "lode/ops/reduce.h"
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

}  // namespace

Tensor SequencePool(const Tensor& x, Pool mode) {
  return Apply(SequencePoolOp{static_cast<Mode>(mode)}, {x});
}

}  // namespace lode
