// What a step function's ops are handed to, in place of being run.
#pragma once

#include <string_view>

#include "absl/types/span.h"
#include "lode/framework/access.h"

namespace lode::internal {

class Op;

// A tracer is open on its thread while it lives. Tracers nest, as step functions do.
class Tracer {
 public:
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  // The innermost open tracer, or null.
  static Tracer* Current();
  // The tracer that made `symbol`. Throws in the name of `who` if it is not open on this thread.
  static Tracer& Of(const Origin& symbol, std::string_view who);

  // Notes an op with at least one of this tracer's symbols among its inputs.
  virtual Tensors Trace(const Op& op, absl::Span<const Tensor> inputs) = 0;
  // `Tensor::WithLoD` for one of this tracer's symbols.
  virtual Tensor WithLoD(const Tensor& tensor, const LoD& lod) = 0;
  // The symbol with this origin.
  virtual Tensor Symbol(const Origin& origin) const = 0;
  // An int64 step tensor that names each live sequence's current item or, if `per_sequence`, the
  // sequence itself, however the batch is ordered. Random ops key their draws with it.
  virtual Tensor Keys(bool per_sequence) = 0;

  uint64_t id() const { return id_; }
  Tracer* outer() const { return outer_; }

 protected:
  Tracer();
  virtual ~Tracer();

 private:
  uint64_t id_ = NewOwner();
  Tracer* outer_;
};

// A tensor that has this LoD and whose values do not matter, so that a LoD, or the handle of one,
// can be an op's operand.
Tensor Carrier(const LoD& lod, std::string_view who);

}  // namespace lode::internal
