#include "lode/ops/sequence/depthwise.h"

#include "lode/autograd/apply.h"
#include "lode/autograd/tangent.h"
#include "lode/framework/threads.h"
#include "lode/ops/kernel/long_sum.h"
#include "lode/ops/kernel/product.h"
#include "lode/ops/layout.h"
#include "lode/ops/sequence/filter.h"
#include "lode/ops/simd/depthwise.h"
#include "lode/ops/transpose.h"

namespace lode::internal {
namespace {

// Operands: the windows [N, size, channels], the taps [size, channels], and perhaps a bias.
struct ConvolveWindowsOp {
  static constexpr OpTraits kTraits = {
      .name = "ConvolveWindows", .reads_inputs = {0, 1}, .reads_outputs = {}};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 3);
    const LoD& lod = rule.Rowwise({0});
    rule.SameDType(Operands::All());
    const Shape& x = rule.shape(0);
    rule.Require(x.rank() == 3 && rule.Same(rule.shape(1), x.Without(0)), "the windows are ", x,
                 ", but the taps ", rule.shape(1));
    rule.Require(rule.size() == 2 || rule.Same(rule.shape(2), Shape{x[2]}),
                 "the bias does not match the windows, ", x);
    rule.Output({x[0], x[2]}, lod);
  }

  template <class T>
  static simd::Terms<T> TermsFrom(const Kernel<T>& k, int64_t row) {
    return {k.in(0)[row], nullptr, k.in(0).stride, k.in(1).cols};
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const simd::Source<T> bias(k.size() > 2 ? k.in(2).data : nullptr, 0);
    ParallelFor(k.out().rows, k.in(0).cols / 4 + 1, [&](int64_t begin, int64_t end) {
      simd::WeightedSums<T>(TermsFrom(k, begin), k.in(1), bias, k.out().Rows(begin, end));
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const View<const T> dy = k.dout();
    const View<const T> taps = k.in(1);
    if (const GradientView<T> dx = k.din(0)) {
      ParallelForEach(dy.rows, dx.cols / 4 + 10, [&](int64_t r) {
        simd::Zip<T>(simd::Binary::kMultiply, taps, {dy[r], 0},
                     {dx[r], taps.rows, taps.cols, taps.cols}, dx.add());
      });
    }
    if (const GradientView<T> dw = k.din(1)) {
      LongSum<T>(0, dy.rows, 256, dw, dw.add(), [&](int64_t r, int64_t end, View<T> to, bool add) {
        simd::WeightedSums<T>(TermsFrom(k, r).Transposed(), dy.Rows(r, end),
                              add ? simd::Source<T>(to) : simd::Source<T>(), to);
      });
    }
    if (k.size() > 2 && k.din(2)) SumRows(dy, k.din(2).data, k.din(2).add());
  }

  Tensor Tangent(const Tangents& t) const { return FilterTangent(t); }
};

}  // namespace

Tensor ConvolveWindows(const Tensor& windows, const Tensor& weight, const Tensor& bias) {
  const Tensor taps = Transpose(Squeeze(weight, 1));
  const ConvolveWindowsOp op;
  return bias.defined() ? Apply(op, {windows, taps, bias}) : Apply(op, {windows, taps});
}

}  // namespace lode::internal
