#include "lode/ops/cast.h"

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"

namespace lode {
namespace {

template <class From, class To>
void Convert(const View<const From>& from, const GradientView<To>& to) {
  ParallelForEach(to.rows, to.cols + 1, [&](int64_t r) {
    for (int64_t c = 0; c < to.cols; ++c) {
      const From value = from[r][c];
      if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
        internal::Require(value >= -0x1p63 && value < 0x1p63, "Cast", value, " in row ", r,
                          " does not fit int64");
      }
      to.Put(r, c, static_cast<To>(value));
    }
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
