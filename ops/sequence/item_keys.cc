#include "lode/ops/sequence/item_keys.h"

#include <numeric>
#include <vector>

#include "lode/autograd/apply.h"
#include "lode/framework/random.h"
#include "lode/framework/tracer.h"

namespace lode::internal {
namespace {

// Operands: the tensor whose LoD counts and, in a step, a key for each of its top-level sequences.
struct ItemKeysOp {
  static constexpr OpTraits kTraits = {.name = "ItemKeys", .integers = true, .names_rows = true};
  int depth = 0;
  bool per_sequence = false;

  void Fields(FieldVisitor& visit) {
    visit("depth", depth);
    visit("per_sequence", per_sequence);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 2);
    if (depth == 0 && rule.size() == 1 && rule.shape(0).rank() > 0) {
      rule.PerSequence({0});
      return rule.Output({rule.shape(0)[0]}, {}, DType::kInt64);
    }
    rule.PerSequence(Operands::All());
    rule.Require(depth > 0, "the depth ", depth, " is not positive");
    const LoD lod = rule.lod(0).Outer(depth);
    rule.Require(rule.size() == 1 || (rule.dtype(1) == DType::kInt64 &&
                                      rule.Same(rule.shape(1), Shape{lod.sequences(0)})),
                 "needs an int64 key for each sequence");
    rule.Output({lod.rows()}, lod, DType::kInt64);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    if (depth == 0) return std::iota(k.out_ids().data, k.out_ids()[k.out_ids().rows], int64_t{0});
    const LoD& lod = k.out_lod();
    const absl::Span<const int64_t> offsets = lod.Offsets(depth - 1);
    // The innermost sequences under each top-level one.
    const std::vector<int64_t> tops =
        depth > 1 ? OffsetsAt(lod, 0, depth - 1) : std::vector<int64_t>();
    for (int64_t s = 0; s < lod.sequences(depth - 1); ++s) {
      Random sequence = ItemNames(s);
      if (k.size() > 1) {
        const int64_t top = depth > 1 ? SequenceOf(tops, s) : s;
        sequence = Random(*k.ids(1)[top]).Split(depth > 1 ? s - tops[top] : 0);
      }
      for (int64_t i = offsets[s]; i < offsets[s + 1]; ++i) {
        *k.out_ids()[i] = static_cast<int64_t>(sequence.Bits(per_sequence ? 0 : i - offsets[s]));
      }
    }
  }
};

}  // namespace

Op RowKeysOp() { return Op::Of(ItemKeysOp{.depth = 1}); }

Tensor ItemKeys(const Tensor& like, int depth, bool per_sequence) {
  if (!InStep(like)) return Apply(ItemKeysOp{depth, per_sequence}, {like});
  Tracer& step = Tracer::Of(Access::OriginOf(like), "Dropout");
  if (depth == 0) return step.Keys(Access::OriginOf(like), per_sequence);
  return Apply(ItemKeysOp{depth, per_sequence}, {like, step.Keys(Access::OriginOf(like), false)});
}

}  // namespace lode::internal
