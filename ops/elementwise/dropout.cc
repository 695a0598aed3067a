#include "lode/ops/dropout.h"

#include <algorithm>
#include <array>

#include "lode/autograd/apply.h"
#include "lode/autograd/random_key.h"
#include "lode/autograd/tape.h"
#include "lode/framework/random.h"
#include "lode/framework/threads.h"
#include "lode/framework/tracer.h"
#include "lode/ops/sequence/item_keys.h"
#include "lode/ops/simd/mask.h"

namespace lode {
namespace {

// Operands: x, the call's random key and, unless a row's number is its key, the rows' keys. The
// gradient draws the mask again.
struct DropoutOp {
  static constexpr OpTraits kTraits = {
      .name = "Dropout", .reads_inputs = {1, 2}, .reads_outputs = {}, .linear = true};
  double rate = 0;
  bool per_sequence = false;

  void Fields(FieldVisitor& visit) {
    visit("rate", rate);
    visit("per_sequence", per_sequence);
  }

  // Adds the rows' keys if they are needed, which a compiled function learns only as it is called.
  Tensor Compose(absl::Span<const Tensor> inputs) const {
    if (inputs.size() != 2 || internal::IsKept(inputs, kTraits.name)) return Apply(*this, inputs);
    const Tensor& x = inputs[0];
    const int levels = internal::LoDOf(x).levels();
    if (!internal::InStep(x) && (levels == 0 || !per_sequence)) return Apply(*this, inputs);
    return Apply(*this, {x, inputs[1], internal::ItemKeys(x, levels, per_sequence)});
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 3);
    const LoD& lod = rule.Rowwise({0, 2});
    rule.Require(rate >= 0 && rate <= 1, "the rate ", rate, " is not between 0 and 1");
    for (int i = 1; i < rule.size(); ++i) {
      rule.RequireIds(i, "a key");
      rule.Require(rule.shape(i).rank() == i - 1, "needs one key, and then one for each row");
    }
    rule.Output(rule.shape(0), lod);
  }

  template <class T>
  void Mask(const Kernel<T>& k, View<const T> from, View<T> to, bool add) const {
    const Random random(*k.ids(1).data);
    const internal::simd::DropRate drop(rate);
    ParallelFor(to.rows, to.cols + 10, [&](int64_t begin, int64_t end) {
      for (std::array<uint64_t, 64> keys; begin < end; begin += std::ssize(keys)) {
        const int64_t last = std::min<int64_t>(begin + std::ssize(keys), end);
        for (int64_t r = begin; r < last; ++r)
          keys[r - begin] = random.Bits(k.size() > 2 ? *k.ids(2)[r] : k.call().first_row + r);
        internal::simd::Mask(keys.data(), drop, from.Rows(begin, last), to.Rows(begin, last), add);
      }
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

Tensor Dropout(const Tensor& x, double rate, const DropoutOptions& options) {
  internal::Require(rate >= 0 && rate <= 1, "Dropout", "the rate ", rate,
                    " is not between 0 and 1");
  internal::Require(x.defined() && internal::IsFloat(x.dtype()), "Dropout",
                    "there is no kernel for ", x.dtype(), ", or the tensor is undefined");
  if (rate == 0 || !IsTraining()) return x;
  return DropoutOp{rate, options.per_sequence}.Compose({x, internal::NextKey()});
}

}  // namespace lode
