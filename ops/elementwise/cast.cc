#include "lode/ops/cast.h"

#include <algorithm>
#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/kernel/broadcast.h"

namespace lode {
namespace {

// The first element that is not at least -`bound` and less than `bound`, or null.
template <class T>
const T* FindOutside(View<const T> x, T bound) {
  if (x.contiguous()) x = {x.data, 1, x.size(), x.size()};
  const auto fits = [bound](T value) { return (value >= -bound) & (value < bound); };
  for (int64_t r = 0; r < x.rows; ++r) {
    int all = 1;
    for (int64_t c = 0; c < x.cols; ++c) all &= fits(x[r][c]);
    if (all == 0) return std::find_if_not(x[r], x[r] + x.cols, fits);
  }
  return nullptr;
}

template <class From, class To>
void Convert(const View<const From>& from, const GradientView<To>& to) {
  ParallelFor(to.rows, to.cols + 1, [&](int64_t begin, int64_t end) {
    const View<const From> part = from.Rows(begin, end);
    const auto convert = [&](auto function) {
      internal::MapPlane(to.Rows(begin, end), to.add(), function,
                         internal::simd::Source<From>(part));
    };
    if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
      // Every vector unit converts to int32, and few to int64.
      if (FindOutside<From>(part, 0x1p31) == nullptr)
        return convert([](From value) -> To { return static_cast<int32_t>(value); });
      if (const From* wrong = FindOutside<From>(part, 0x1p63)) {
        internal::Fail("Cast", *wrong, " in row ",
                       (wrong - from.data) / std::max(from.stride, from.cols),
                       " does not fit int64");
      }
    }
    convert([](From value) { return static_cast<To>(value); });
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
