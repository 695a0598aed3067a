#include "lode/framework/tracer.h"

#include <algorithm>
#include <utility>

namespace lode::internal {
namespace {

thread_local Tracer* innermost = nullptr;

}  // namespace

Tracer::Hide::Hide() : hidden_(std::exchange(innermost, nullptr)) {}
Tracer::Hide::~Hide() { innermost = hidden_; }

Tracer::Tracer(Kind kind) : kind_(kind), outer_(std::exchange(innermost, this)) {}
Tracer::~Tracer() { innermost = outer_; }

Tracer* Tracer::Current() { return innermost; }

Tracer* Tracer::Current(Kind kind) {
  Tracer* tracer = innermost;
  while (tracer != nullptr && tracer->kind_ != kind) tracer = tracer->outer_;
  return tracer;
}

Tracer* Tracer::OfModel() {
  // That of kernels hides all others, so it lies outside any that is open with it.
  Tracer* calls = Current(kModel);
  return calls != nullptr ? calls : Current(kKernels);
}

Tracer& Tracer::Of(const Origin& symbol, std::string_view who) {
  for (Tracer* tracer = innermost; tracer != nullptr; tracer = tracer->outer_) {
    if (tracer->id_ == symbol.owner) return *tracer;
  }
  Require(symbol.kind != Origin::kTraced, who,
          "a tensor of a function that was given to Compile, Grad or Jvp is used after that call, "
          "or on another thread; return it from the function instead");
  Fail(who,
       "a step tensor is used after its step, or on another thread; pass it to step.Output and "
       "use the result's outputs instead");
}

Tracer* Tracer::For(absl::Span<const Tensor> inputs, std::string_view who) {
  Tracer* found = nullptr;
  for (const Tensor& input : inputs) {
    const Origin& origin = Access::OriginOf(input);
    if (origin.kind == Origin::kConstant) continue;
    for (Tracer* open = innermost; open != nullptr && origin.kind == Origin::kParameter;
         open = open->outer_) {
      open->MeetSnapshot(origin, who);
    }
    Tracer* own = origin.symbolic() ? &Of(origin, who) : Current(kModel);
    if (own != nullptr && (found == nullptr || own->id_ > found->id_)) found = own;
  }
  return found;
}

Tensor Tracer::Show(const Parameter& parameter, Tensor value) {
  return innermost != nullptr ? innermost->ShowFromOutside(parameter, std::move(value)) : value;
}

Tensor Tracer::ShowFromOutside(const Parameter& parameter, Tensor value) {
  // A model holds its parameters by handle, so it does not matter what they are outside it.
  if (outer_ != nullptr && kind_ != kModel)
    value = outer_->ShowFromOutside(parameter, std::move(value));
  return Read(parameter, std::move(value));
}

bool IsKept(absl::Span<const Tensor> inputs, std::string_view who) {
  const Tracer* tracer = Tracer::For(inputs, who);
  return tracer != nullptr && tracer->kind() == Tracer::kModel;
}

void RequireValues(absl::Span<const Tensor> tensors, std::string_view who) {
  Require(std::ranges::none_of(tensors, Access::IsTraced), who,
          "it computes its results at once, so Compile, Grad, Jvp and a step would take them for "
          "constants; do it before that call, or use the model's own call or Resume");
}

bool InStep(const Tensor& tensor) {
  return Access::IsSymbol(tensor) && Tracer::Current(Tracer::kStep) != nullptr;
}

Tensor Carrier(const LoD& lod, std::string_view who) {
  Require(lod.levels() > 0, who, "needs sequences, but the LoD has no levels; see WithLoD");
  if (const Origin* symbol = Access::SymbolOf(lod)) return Tracer::Of(*symbol, who).Symbol(*symbol);
  return Access::Allocate({{lod.rows(), 0}, DType::kInt64, lod});
}

}  // namespace lode::internal
