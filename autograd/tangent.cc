#include "lode/autograd/tangent.h"

#include <algorithm>

#include "lode/autograd/apply.h"
#include "lode/autograd/forward.h"

namespace lode {
namespace {

using internal::Tensors;

struct ZerosLikeOp {
  static constexpr OpTraits kTraits = {.name = "ZerosLike", .integers = true, .constant = {0}};
  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Output(rule.shape(0), rule.shape(0).rank() > 0 ? rule.Rowwise({0}) : LoD());
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    k.out().Fill(0);
  }
};

bool IsFloatTensor(const Tensor& x) { return internal::IsFloat(x.dtype()); }

}  // namespace

Tensor Tangents::din(int i) const {
  return changes(i) ? tangents_[i] : internal::ZerosLike(inputs_[i]);
}

Tensor Tangents::Again(absl::Span<const Tensor> inputs) const {
  return internal::Run(op_, inputs)[0];
}

Tensor internal::ZerosLike(const Tensor& like) { return Apply(ZerosLikeOp{}, {like}); }

// One that is made of others, and has no rule, is opened. That takes real lengths and values.
bool internal::GivesAllTangents(const Op& op, absl::Span<const Tensor> inputs) {
  const OpDef& def = op.def();
  const bool has_no_rule = def.tangent == nullptr && !def.traits.linear && !def.traits.passes_on;
  return def.dual != nullptr ||
         (def.expand != nullptr && has_no_rule && std::ranges::all_of(inputs, Access::StorageOf));
}

Tensors internal::RunWithTangents(const Op& op, absl::Span<const Tensor> inputs,
                                  Tensors& tangents) {
  const OpDef& def = op.def();
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (def.traits.constant.Has(i)) tangents[i] = {};
  }
  const bool changes = std::ranges::any_of(tangents, &Tensor::defined);
  if (changes && def.dual != nullptr) return def.dual(op.attributes(), inputs, tangents);
  if (changes && GivesAllTangents(op, inputs)) {
    Verdict verdict;
    op.Infer(inputs, verdict);
    return PushForward([&](auto duals) { return def.expand(op.attributes(), duals); }, inputs,
                       tangents);
  }

  Tensors outputs = Run(op, inputs);
  Tensors given(outputs.size());
  // An op with no gradient is a constant in both modes.
  if (changes && IsFloatTensor(outputs[0]) && (def.differentiable() || def.expand != nullptr)) {
    const Tangents t(op, inputs, tangents, outputs);
    if (def.tangent != nullptr) {
      given[0] = def.tangent(op.attributes(), t);
    } else {
      Require(def.traits.linear, op.name(),
              "it has no forward-mode rule, which Jvp and a derivative of Grad need; give an op of "
              "your own a Tangent, or leave this one outside the function");
      Tensors operands(inputs.begin(), inputs.end());
      for (int i = 0; i < t.size(); ++i) {
        if (IsFloatTensor(inputs[i]) && !def.traits.constant.Has(i)) operands[i] = t.din(i);
      }
      given[0] = t.Again(operands);
    }
    const TensorType& own = Access::Type(given[0]);
    Require(given[0].defined() && SizesAgree(SizesOf(given[0]), SizesOf(outputs[0])) &&
                own.dtype == outputs[0].dtype(),
            op.name(), "its Tangent is ", own.dtype, ' ', own.shape, ", but its output is ",
            outputs[0].dtype(), ' ', ShapeOf(outputs[0]));
    if (own.lod.levels() != LoDOf(outputs[0]).levels())
      given[0] = given[0].WithLoD(outputs[0].lod());
  }
  tangents = std::move(given);
  return outputs;
}

}  // namespace lode
