#include "lode/ops/precision.h"

#include "lode/autograd/apply.h"
#include "lode/framework/storage.h"
#include "lode/ops/kernel/rows.h"

namespace lode {
namespace {

// Neither op is row-wise, so its result is a tensor of its own.

// Operands: the weight, and perhaps a scalar whose precision it takes in place of the attribute.
struct WithPrecisionOp {
  static constexpr OpTraits kTraits = {.name = "WithPrecision",
                                       .reads_inputs = {},
                                       .reads_outputs = {},
                                       .constant = {1},
                                       .linear = true,
                                       .sets_precision = true};
  Precision precision = Precision::kFloat32;

  void Fields(FieldVisitor& visit) { visit("precision", precision); }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 2);
    rule.SameDType(Operands::All());
    rule.Require(internal::IsPrecision(precision), "there is no precision ", precision);
    rule.Require(precision == Precision::kFloat32 || rule.dtype(0) == DType::kFloat32,
                 "the weight is ", rule.dtype(0), ", but only float32 can be multiplied in ",
                 precision);
    rule.Output(rule.shape(0), rule.lod(0));
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    internal::CopyRows<T>(k.in(0), k.out(), false);
    k.call().out(0).storage->set_precision(k.size() > 1 ? k.call().in(1).precision() : precision);
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (k.din(0)) internal::CopyRows<T>(k.dout(), k.din(0), k.din(0).add());
  }
};

struct PrecisionOfOp {
  static constexpr OpTraits kTraits = {
      .name = "PrecisionOf", .constant = {0}, .tells_precision = true};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.Output({}, {});
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    k.out().Fill(0);
    k.call().out(0).storage->set_precision(k.call().in(0).precision());
  }
};

}  // namespace

Tensor WithPrecision(const Tensor& weight, Precision precision) {
  return Apply(WithPrecisionOp{precision}, {weight});
}

Tensor internal::WithPrecisionOf(const Tensor& weight, const Tensor& other) {
  return Apply(WithPrecisionOp(), {weight, PrecisionOf(other)});
}

Tensor internal::PrecisionOf(const Tensor& weight) { return Apply(PrecisionOfOp(), {weight}); }

}  // namespace lode
