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

constexpr std::string_view kSoftmaxNames[2][2] = {{"Softmax", "LogSoftmax"},
                                                  {"SequenceSoftmax", "SequenceLogSoftmax"}};

template <class Way, bool kLog>
struct SoftmaxOp : Way {
  static constexpr OpTraits kTraits = {.name = kSoftmaxNames[std::is_empty_v<Way>][kLog],
                                       .reads_inputs = {}};

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const auto softmax = [](View<T> y, View<const T> x) {
      internal::simd::Softmax(x, kLog, y.data);
    };
    this->Cut(k.call().in(0)).template Map<T>(3, k.out(), Request::kWrite, softmax, k.in(0));
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    const auto chain = [](GradientView<T> dx, View<const T> y, View<const T> dy) {
      internal::simd::SoftmaxGradient<T>(y, kLog, dy.data, dx.data, dx.add());
    };
    this->Cut(k.call().out(0))
        .template Map<T>(2, k.din(0), k.din(0).request, chain, View<const T>(k.out()), k.dout());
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
