// The ops that read a tensor's LoD and none of its values.
#include <numeric>

#include "lode/autograd/apply.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/sequence.h"

namespace lode {
namespace {

using internal::FromOutermost;
using internal::LevelOf;
using Offsets = absl::Span<const int64_t>;

struct LengthsOp {
  static constexpr OpTraits kTraits = {
      .name = "SequenceLengths", .integers = true, .reads_inputs = {}, .constant = {0}};
  int level = -1;

  void Fields(FieldVisitor& visit) { visit("level", level); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.PerSequence({0});
    const int own = LevelOf(rule, 0, level);
    rule.Output({rule.lod(0).sequences(own)}, rule.lod(0).Outer(own), DType::kInt64);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const Offsets offsets = k.lod(0).Offsets(FromOutermost(level, k.lod(0)));
    ParallelForEach(std::ssize(offsets) - 1, 10, [&, out = k.out_ids().data](int64_t s) {
      out[s] = offsets[s + 1] - offsets[s];
    });
  }
};

struct PositionsOp {
  static constexpr OpTraits kTraits = {
      .name = "SequencePositions", .integers = true, .reads_inputs = {}, .constant = {0}};
  int level = -1;

  void Fields(FieldVisitor& visit) { visit("level", level); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.PerSequence({0});
    const int own = LevelOf(rule, 0, level);
    rule.Output({rule.lod(0).Offsets(own).back()}, rule.lod(0).Outer(own + 1), DType::kInt64);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const Offsets offsets = k.lod(0).Offsets(FromOutermost(level, k.lod(0)));
    ParallelForEach(std::ssize(offsets) - 1, 10, [&, out = k.out_ids().data](int64_t s) {
      std::iota(out + offsets[s], out + offsets[s + 1], int64_t{0});
    });
  }

  Reach InTime(absl::Span<const Shape> /*operands*/) const { return {}; }
  template <class T>
  void Slide(const Kernel<T>& k, int64_t first) const {
    std::iota(k.out_ids().data, k.out_ids().data + k.out_ids().rows, first);
  }
};

}  // namespace

Tensor SequenceLengths(const Tensor& x, int level) { return Apply(LengthsOp{level}, {x}); }

Tensor SequencePositions(const Tensor& x, int level) { return Apply(PositionsOp{level}, {x}); }

}  // namespace lode
