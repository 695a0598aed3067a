#include "lode/ops/norm.h"

#include "lode/autograd/apply.h"
#include "lode/framework/memory.h"
#include "lode/framework/threads.h"
#include "lode/ops/product.h"
#include "lode/ops/simd/norm.h"

namespace lode {
namespace {

namespace simd = internal::simd;

// Operands: x, then the gain and the bias if they are given. It saves the moments.
template <bool kCentred>
struct NormOp {
  static constexpr OpTraits kTraits = {.name = kCentred ? "LayerNorm" : "RmsNorm",
                                       .reads_outputs = {1}};
  double epsilon;
  bool has_gain;

  void Infer(Rule& rule) const {
    const Shape& x = rule.shape(0);
    const int first = x.rank() - (rule.size() > 1 ? rule.shape(1).rank() : 1);
    if (first > 0) rule.Rowwise({0});
    rule.SameDType(Operands::All());
    rule.Require(epsilon >= 0, "epsilon is ", epsilon, ", but must not be negative");
    for (int i = 1; i < rule.size(); ++i) {
      const Shape& own = rule.shape(i);
      rule.Require(first >= 0 && first < x.rank() &&
                       std::equal(own.begin(), own.end(), x.begin() + first, x.end()),
                   i == 1 && has_gain ? "the gain, " : "the bias, ", own,
                   ", does not match the last axes of x, ", x);
    }
    rule.Require(first > 0 || (first == 0 && rule.lod(0).levels() == 0), "x, ", x,
                 ", has no axis to normalise within a row");
    rule.Output(x, rule.lod(0));
    rule.Saved({first > 0 ? x[0] : 1, 2 * x.Product(1, first)});
  }

  // The same elements as rows of `cols`. Whatever needs cutting again is contiguous.
  template <class T>
  static View<T> AsRows(const View<T>& view, int64_t cols) {
    return view.cols == cols ? view : View<T>{view.data, view.size() / cols, cols, cols};
  }

  template <class T>
  static int64_t Width(const Kernel<T>& k) {
    return k.size() > 1 ? k.shape(1).elements() : k.shape(0).back();
  }

  template <class T>
  simd::Norm<T> NormOf(const Kernel<T>& k) const {
    return {AsRows(k.in(0), Width(k)), AsRows(k.out(1), 2), kCentred,
            has_gain ? k.in(1).data : nullptr};
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    if (Width(k) == 0) return k.out(1).Fill(0);
    const simd::Norm<T> norm = NormOf(k);
    const View<T> y = AsRows(k.out(), norm.x.cols);
    const T* bias = k.size() > 1 + has_gain ? k.in(1 + has_gain).data : nullptr;
    ParallelFor(y.rows, y.cols + 40, [&](int64_t begin, int64_t end) {
      simd::Normalize(norm.Rows(begin, end), static_cast<T>(epsilon), bias, y.Rows(begin, end));
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (Width(k) == 0) return;
    const simd::Norm<T> norm = NormOf(k);
    const View<const T> dy = AsRows(k.dout(), norm.x.cols);
    if (k.din(0)) {
      const View<T> dx = AsRows<T>(k.din(0), dy.cols);
      ParallelFor(dy.rows, dy.cols + 40, [&](int64_t begin, int64_t end) {
        simd::NormGradient(norm.Rows(begin, end), dy.Rows(begin, end),
                           {dx.Rows(begin, end), k.din(0).request});
      });
    }
    if (has_gain && k.din(1)) {
      constexpr int64_t kBlock = 128;  // Fixed, so that the order of the sum is.
      const int64_t blocks = (dy.rows + kBlock - 1) / kBlock;
      const internal::Scratch<T> sums(blocks * dy.cols);
      ParallelForEach(blocks, kBlock * dy.cols / 2, [&](int64_t i) {
        const int64_t end = std::min((i + 1) * kBlock, dy.rows);
        simd::GainGradient(norm.Rows(i * kBlock, end), dy.Rows(i * kBlock, end),
                           &sums[i * dy.cols]);
      });
      internal::SumRows<T>({sums.data(), blocks, dy.cols, dy.cols}, k.din(1).data, k.din(1).add());
    }
    if (const int bias = 1 + has_gain; bias < k.size() && k.din(bias)) {
      internal::SumRows(dy, k.din(bias).data, k.din(bias).add());
    }
  }
};

template <bool kCentred>
Tensor Normalize(const Tensor& x, const Tensor& gain, const Tensor& bias, double epsilon) {
  absl::InlinedVector<Tensor, 3> operands = {x};
  if (gain.defined()) operands.push_back(gain);
  if (bias.defined()) operands.push_back(bias);
  return Apply(NormOp<kCentred>{epsilon, gain.defined()}, operands);
}

}  // namespace

Tensor LayerNorm(const Tensor& x, const Tensor& gain, const Tensor& bias,
                 const NormOptions& options) {
  return Normalize<true>(x, gain, bias, options.epsilon);
}

Tensor RmsNorm(const Tensor& x, const Tensor& gain, const NormOptions& options) {
  return Normalize<false>(x, gain, {}, options.epsilon);
}

}  // namespace lode
