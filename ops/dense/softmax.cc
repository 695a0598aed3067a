#include "lode/ops/softmax.h"

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/ops/activations.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/kernel/blocks.h"
#include "lode/ops/reduce.h"
#include "lode/ops/sequence_expand.h"
#include "lode/ops/simd/reduce.h"

namespace lode {
namespace {

using internal::AlongAxis;
using internal::AlongSequences;
using internal::Blocks;

constexpr std::string_view kSoftmaxNames[2][2] = {{"Softmax", "LogSoftmax"},
                                                  {"SequenceSoftmax", "SequenceLogSoftmax"}};

template <class Way, bool kLog>
struct SoftmaxOp : Way {
  static constexpr OpTraits kTraits = {.name = kSoftmaxNames[std::is_empty_v<Way>][kLog],
                                       .reads_inputs = {}};

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const Blocks blocks = this->Cut(k.call().in(0));
    blocks.ForEach(3, [&](int64_t i) {
      internal::simd::Softmax(blocks.Of(k.in(0), i), kLog, blocks.Of(k.out(), i).data);
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    const Blocks blocks = this->Cut(k.call().out(0));
    blocks.ForEach(2, [&](int64_t i) {
      internal::simd::SoftmaxGradient<T>(blocks.Of(k.out(), i), kLog, blocks.Of(k.dout(), i).data,
                                         blocks.Of(k.din(0), i).data, k.din(0).add());
    });
  }

  Tensor Tangent(const Tangents& t) const {
    Tensor mean = (kLog ? Exp(t.out()) : t.out()) * t.din(0);
    if constexpr (std::is_empty_v<Way>) {
      mean = SequenceExpandAs(SequencePool(mean, Pool::kSum), mean);
    } else {
      mean = Sum(mean, this->axis, {.keep_axis = true});
    }
    return kLog ? t.din(0) - mean : t.out() * (t.din(0) - mean);
  }
};

}  // namespace

Tensor Softmax(const Tensor& x, int axis) {
  return Apply(SoftmaxOp<AlongAxis, false>{{axis}}, {x});
}
Tensor LogSoftmax(const Tensor& x, int axis) {
  return Apply(SoftmaxOp<AlongAxis, true>{{axis}}, {x});
}
Tensor SequenceSoftmax(const Tensor& x) { return Apply(SoftmaxOp<AlongSequences, false>{}, {x}); }
Tensor SequenceLogSoftmax(const Tensor& x) { return Apply(SoftmaxOp<AlongSequences, true>{}, {x}); }

}  // namespace lode
