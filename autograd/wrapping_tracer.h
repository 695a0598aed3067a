// What the tracers of `Grad` and `Jvp` share.
#pragma once

#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lode/framework/parameter.h"
#include "lode/framework/tracer.h"

namespace lode::internal {

// A function of some tensors, which gives some.
using TensorCode = absl::FunctionRef<Tensors(absl::Span<const Tensor>)>;

// A tracer whose symbols each wrap a tensor from outside it, and show all that does: the values and
// lengths of a real tensor, or the rows of a step.
class WrappingTracer : public Tracer {
 public:
  Tensor Symbol(const Origin& origin) const override {
    Tensor symbol = wrapped_[origin.slot];
    const Origin& own = Access::OriginOf(symbol);
    const Origin::Kind kind = Access::IsSymbol(symbol) ? Origin::kSymbol : Origin::kTraced;
    Access::SetOrigin(symbol, {id(), origin.slot, kind, own.open_lod, own.open_axes});
    return symbol;
  }

  Tensor Keys(const Origin& symbol, bool per_sequence) override {
    const Origin& own = Access::OriginOf(wrapped_[symbol.slot]);
    return Of(own, "Dropout").Keys(own, per_sequence);
  }

  void Assign(const Parameter& parameter, const Tensor& value) override {
    parameter.Assign(wrapped_[SlotOf(value)]);
  }

  const Tensor& Wrapped(int slot) const { return wrapped_[slot]; }

 protected:
  using Tracer::Tracer;

  // Slots are numbered from 0, in the order of these calls.
  Tensor Wrap(Tensor tensor) {
    wrapped_.push_back(std::move(tensor));
    return Symbol({.slot = static_cast<int32_t>(wrapped_.size()) - 1});
  }
  // The slot of one of this tracer's symbols; -1 for any other tensor.
  int SlotOf(const Tensor& tensor) const {
    const Origin& origin = Access::OriginOf(tensor);
    return origin.owner == id() ? origin.slot : -1;
  }

 private:
  std::vector<Tensor> wrapped_;
};

}  // namespace lode::internal
