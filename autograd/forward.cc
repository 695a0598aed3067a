#include "lode/autograd/forward.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "lode/autograd/tangent.h"

namespace lode::internal {
namespace {

// A symbol is a tensor that has a tangent. What has none stays as it is.
class ForwardTracer final : public WrappingTracer {
 public:
  ForwardTracer() : WrappingTracer(kForward) {}

  Tensor Pair(Tensor value, Tensor tangent, std::string_view unknown_by = {}) {
    if (!tangent.defined() && unknown_by.empty()) return value;
    tangents_.push_back({std::move(tangent), unknown_by});
    return Wrap(std::move(value));
  }

  // The values of `duals`. It puts their tangents in `tangents`.
  Tensors Part(absl::Span<const Tensor> duals, Tensors& tangents, Operands constant = {}) const {
    Tensors values(duals.begin(), duals.end());
    tangents.assign(duals.size(), {});
    for (int i = 0; i < std::ssize(duals); ++i) {
      const int slot = SlotOf(duals[i]);
      if (slot < 0) continue;
      values[i] = Wrapped(slot);
      if (constant.Has(i)) continue;
      tangents[i] = tangents_[slot].tensor;
      Require(tangents[i].defined(), tangents_[slot].unknown_by,
              "only its first output has a forward-mode rule, but a later one is used");
    }
    return values;
  }

  Tensors Trace(const Op& op, absl::Span<const Tensor> inputs) override {
    const OpDef& def = op.def();
    Tensors tangents;
    const Tensors values = Part(inputs, tangents, def.traits.constant);
    const bool first_only = !GivesAllTangents(op, values) &&
                            (def.differentiable() || def.expand != nullptr) &&
                            std::ranges::any_of(tangents, &Tensor::defined);
    Tensors outputs = RunWithTangents(op, values, tangents);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const bool unknown = i > 0 && first_only && IsFloat(outputs[i].dtype());
      outputs[i] = Pair(std::move(outputs[i]), std::move(tangents[i]), unknown ? op.name() : "");
    }
    return outputs;
  }

 private:
  struct Tangent {
    Tensor tensor;
    std::string_view unknown_by;  // If that is undefined, the op that did not give it.
  };

  std::vector<Tangent> tangents_;  // By slot.
};

}  // namespace

Tensors PushForward(TensorCode code, absl::Span<const Tensor> inputs, Tensors& tangents) {
  ForwardTracer tracer;
  Tensors duals(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) duals[i] = tracer.Pair(inputs[i], tangents[i]);
  return tracer.Part(code(duals), tangents);
}

}  // namespace lode::internal
