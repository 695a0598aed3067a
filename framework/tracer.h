// What ops are handed to, in place of being run, when an operand is a symbol.
#pragma once

#include <string_view>

#include "absl/types/span.h"
#include "lode/framework/access.h"

namespace lode {
class Parameter;
}

namespace lode::internal {

class Op;

// A tracer is open on its thread while it lives. Tracers nest, as the functions do that they trace.
class Tracer {
 public:
  enum Kind : uint8_t {
    kStep,     // Keeps the kernels of a step function.
    kKernels,  // Keeps the kernels of a compiled model, whose rows stay in the caller's order.
    kModel,    // Keeps the calls of a whole model, for `Compile`.
    kCalls,    // Keeps the calls of a part of one.
    kForward,  // Keeps nothing, and applies each op in its own way.
  };

  // While it lives, this thread has no open tracer.
  class Hide {
   public:
    Hide();
    ~Hide();
    Hide(const Hide&) = delete;
    Hide& operator=(const Hide&) = delete;

   private:
    Tracer* hidden_;
  };

  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  // The innermost open tracer, or the innermost of a kind; null if there is none.
  static Tracer* Current();
  static Tracer* Current(Kind kind);
  // The innermost that keeps a model, as calls or as kernels; or null.
  static Tracer* OfModel();
  // The tracer that made `symbol`. Throws in the name of `who` if it is not open on this thread.
  static Tracer& Of(const Origin& symbol, std::string_view who);
  // The tracer that takes an op on `inputs`: the innermost with a symbol among them or, if one of
  // them takes a gradient, that of a model. Null if the op is simply to be run.
  static Tracer* For(absl::Span<const Tensor> inputs, std::string_view who);
  // The `value` of `parameter`, as the open tracers show it.
  static Tensor Show(const Parameter& parameter, Tensor value);

  // Takes an op for which this is the tracer, and returns all its outputs.
  virtual Tensors Trace(const Op& op, absl::Span<const Tensor> inputs) = 0;
  // The symbol with this origin.
  virtual Tensor Symbol(const Origin& origin) const = 0;
  // For the step that `symbol` has the rows of: an int64 step tensor that names each live
  // sequence's current item or, if `per_sequence`, the sequence itself, however the batch is
  // ordered. Random ops key their draws with it.
  virtual Tensor Keys(const Origin& symbol, bool per_sequence) = 0;

  // Of a model's tracer: whether this is the graph for training, and a note that the model gives a
  // parameter a new value.
  virtual bool Training() { return false; }
  virtual void Assign(const Parameter& /*parameter*/, const Tensor& /*value*/) {}
  // Of the same: whether the function will have this parameter among its own.
  virtual bool Has(const Parameter& /*parameter*/) const { return false; }

  Kind kind() const { return kind_; }
  uint64_t id() const { return id_; }

 protected:
  explicit Tracer(Kind kind);
  virtual ~Tracer();

  // What stands for `parameter` here, given what does outside.
  virtual Tensor Read(const Parameter& /*parameter*/, Tensor outside) { return outside; }
  // Is told of each operand that is a parameter's snapshot, and may throw in the name of `who`.
  virtual void MeetSnapshot(const Origin& /*origin*/, std::string_view /*who*/) const {}

 private:
  Tensor ShowFromOutside(const Parameter& parameter, Tensor value);

  Kind kind_;
  uint64_t id_ = NewOwner();
  Tracer* outer_;
};

// Whether an op on `inputs` would be kept as a call, to be made again on other shapes. Whoever
// would choose a kernel by those shapes then applies an op that has a `Compose` instead.
bool IsKept(absl::Span<const Tensor> inputs, std::string_view who);

// Throws in the name of `who`, which goes round every tracer, if one of `tensors` is a symbol.
void RequireValues(absl::Span<const Tensor> tensors, std::string_view who);

// Whether `tensor` has a row, or a sequence, for each live sequence of a recurrence.
bool InStep(const Tensor& tensor);

// A tensor that has this LoD and whose values do not matter, so that a LoD, or the handle of one,
// can be an op's operand.
Tensor Carrier(const LoD& lod, std::string_view who);

// `Tensor::WithLoD`, where the tensor is a symbol or the LoD a handle.
Tensor TraceWithLoD(const Tensor& tensor, const LoD& lod);
// The levels [first, last) of a model's `lod`, and then those of `inner`. Either is a handle.
LoD TraceLevels(const LoD& lod, int first, int last, const LoD& inner = {});

}  // namespace lode::internal
