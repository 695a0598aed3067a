#include "lode/ops/dropout.h"

#include "lode/autograd/apply.h"
#include "lode/autograd/tape.h"
#include "lode/framework/random.h"
#include "lode/framework/threads.h"
#include "lode/framework/tracer.h"
#include "lode/ops/simd/mask.h"

namespace lode {
namespace {

// Operands: the tensor whose LoD counts and, in a step, a key for each of its top-level sequences.
struct ItemKeysOp {
  static constexpr OpTraits kTraits = {.name = "ItemKeys", .integers = true};
  int depth;
  bool per_sequence;

  void Infer(Rule& rule) const {
    rule.PerSequence(Operands::All());
    const LoD lod = rule.lod(0).Outer(depth);
    rule.Output({lod.rows()}, lod, DType::kInt64);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const LoD& lod = k.out_lod();
    const absl::Span<const int64_t> offsets = lod.Offsets(depth - 1);
    // The innermost sequences under each top-level one.
    const std::vector<int64_t> tops =
        depth > 1 ? internal::OffsetsAt(lod, 0, depth - 1) : std::vector<int64_t>();
    for (int64_t s = 0; s < lod.sequences(depth - 1); ++s) {
      Random sequence(s);
      if (k.size() > 1) {
        const int64_t top = depth > 1 ? internal::SequenceOf(tops, s) : s;
        sequence = Random(*k.ids(1)[top]).Split(depth > 1 ? s - tops[top] : 0);
      }
      for (int64_t i = offsets[s]; i < offsets[s + 1]; ++i) {
        *k.out_ids()[i] = static_cast<int64_t>(sequence.Bits(per_sequence ? 0 : i - offsets[s]));
      }
    }
  }
};

// Operands: x and, unless a row's number is its key, the keys. The gradient draws the mask again.
struct DropoutOp {
  static constexpr OpTraits kTraits = {.name = "Dropout", .reads_inputs = {1}, .reads_outputs = {}};
  double rate;
  Random random;

  void Infer(Rule& rule) const { rule.Output(rule.shape(0), rule.Rowwise(Operands::All())); }

  template <class T>
  void Mask(const Kernel<T>& k, View<const T> from, View<T> to, bool add) const {
    ParallelForEach(to.rows, to.cols + 20, [&](int64_t r) {
      const uint64_t key = random.Bits(k.size() > 1 ? *k.ids(1)[r] : r);
      internal::simd::Mask(key, rate, from[r], to[r], to.cols, add);
    });
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    Mask(k, k.in(0), k.out(), false);
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    Mask<T>(k, k.dout(), k.din(0), k.din(0).add());
  }
};

}  // namespace

Tensor internal::ItemKeys(const Tensor& like, int depth, bool per_sequence) {
  if (!Access::IsSymbol(like)) return Apply(ItemKeysOp{depth, per_sequence}, {like});
  Tracer& step = Tracer::Of(Access::OriginOf(like), "Dropout");
  if (depth == 0) return step.Keys(Access::OriginOf(like), per_sequence);
  return Apply(ItemKeysOp{depth, per_sequence}, {like, step.Keys(Access::OriginOf(like), false)});
}

Tensor Dropout(const Tensor& x, double rate, const DropoutOptions& options) {
  internal::Require(rate >= 0 && rate <= 1, "Dropout", "the rate ", rate,
                    " is not between 0 and 1");
  internal::Require(x.defined() && internal::IsFloat(x.dtype()), "Dropout",
                    "there is no kernel for ", x.dtype(), ", or the tensor is undefined");
  if (rate == 0 || !IsTraining()) return x;
  const DropoutOp op = {rate, NextRandom()};
  const int levels = x.lod().levels();
  if (!internal::Access::IsSymbol(x) && (levels == 0 || !options.per_sequence))
    return Apply(op, {x});
  return Apply(op, {x, internal::ItemKeys(x, levels, options.per_sequence)});
}

}  // namespace lode
