#include "lode/framework/tracer.h"

#include <utility>

namespace lode::internal {
namespace {

thread_local Tracer* innermost = nullptr;

}  // namespace

Tracer::Tracer() : outer_(std::exchange(innermost, this)) {}

Tracer::~Tracer() { innermost = outer_; }

Tracer* Tracer::Current() { return innermost; }

Tracer& Tracer::Of(const Origin& symbol, std::string_view who) {
  for (Tracer* tracer = innermost; tracer != nullptr; tracer = tracer->outer_) {
    if (tracer->id_ == symbol.owner) return *tracer;
  }
  Fail(who,
       "a step tensor is used after its step, or on another thread; pass it to step.Output and "
       "use the result's outputs instead");
}

Tensor Carrier(const LoD& lod, std::string_view who) {
  Require(lod.levels() > 0, who, "needs sequences, but the LoD has no levels; see WithLoD");
  if (const Origin* symbol = Access::SymbolOf(lod)) return Tracer::Of(*symbol, who).Symbol(*symbol);
  return Access::Allocate({{lod.rows(), 0}, DType::kInt64, lod});
}

}  // namespace lode::internal
