#include "lode/ops/cast.h"

#include <algorithm>
#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/kernel/broadcast.h"

namespace lode {
namespace {

template <class From, class To>
void Convert(const View<const From>& from, const GradientView<To>& to) {
  ParallelFor(to.rows, to.cols + 1, [&](int64_t begin, int64_t end) {
    const View<const From> part = from.Rows(begin, end);
    if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
      const auto fits = [](From value) {
        return (value >= From{-0x1p63}) & (value < From{0x1p63});
      };
      const int64_t cols = part.contiguous() ? part.size() : part.cols;
      for (int64_t r = 0; r < (part.contiguous() ? 1 : part.rows); ++r) {
        int all = 1;
        for (int64_t c = 0; c < cols; ++c) all &= fits(part[r][c]);
        if (all != 0) continue;
        const int64_t at = std::find_if_not(part[r], part[r] + cols, fits) - part[r];
        internal::Fail("Cast", part[r][at], " in row ", begin + r + at / part.cols,
                       " does not fit int64");
      }
    }
    internal::MapPlane(
        to.Rows(begin, end), to.add(), [](From value) { return static_cast<To>(value); },
        internal::simd::Source<From>(part));
  });
}

struct CastOp {
  static constexpr OpTraits kTraits = {
      .name = "Cast", .integers = true, .reads_inputs = {}, .reads_outputs = {}, .linear = true};
  DType dtype = DType::kFloat32;

  void Fields(FieldVisitor& visit) { visit("dtype", dtype); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.Output(rule.shape(0), rule.Rowwise({0}), dtype);
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    internal::WithElement(dtype, [&]<class To>() {
      Convert<T, To>(k.in(0), {Kernel<To>(k.call()).out(), Request::kWrite});
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (!k.din(0)) return;
    internal::WithFloat(dtype, [&]<class To>() { Convert(Kernel<To>(k.call()).dout(), k.din(0)); });
  }
};

}  // namespace

Tensor Cast(const Tensor& x, DType dtype) {
  return x.defined() && x.dtype() == dtype ? x : Apply(CastOp{dtype}, {x});
}

}  // namespace lode
