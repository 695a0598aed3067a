// Recording ops, and taking their gradients.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "lode/autograd/explanation.h"
#include "lode/autograd/gradients.h"
#include "lode/framework/tensor.h"

namespace lode {
namespace internal {
class Recording;
class RecordOn;
}  // namespace internal

// How a tape records.
struct TapeOptions {
  // Whether dropout is active. Turn it off to take gradients of the model as it is served.
  bool training = true;
  // Makes the first op that gives a NaN or an infinity throw, forward or backward, naming the
  // sequence and time step. Recurrences then run op by op, so it is for finding a fault.
  bool check_finite = false;
};

// A scope on the current thread. While it lives, an op is recorded if an operand is a parameter, is
// watched, or came from one. With no tape nothing is recorded or kept: that is inference.
class Tape {
 public:
  // Throws if this thread has a tape already.
  explicit Tape(const TapeOptions& options = {});
  ~Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  // The tensor to compute with, and to ask `Gradients` for. It may be an intermediate result.
  Tensor Watch(const Tensor& tensor);

  // The gradients of a loss of one element, or of any `output` given the gradient `seed` of that
  // output. This ends the recording: its tensors become constants, and a second call throws.
  Gradients Backward(const Tensor& loss);
  Gradients Backward(const Tensor& output, const Tensor& seed);

  // The ops recorded so far.
  Explanation Explain() const;

 private:
  internal::Recording& Open(std::string_view who) const;

  std::unique_ptr<internal::Recording> recording_;
  std::unique_ptr<internal::RecordOn> scope_;
};

// While it lives this thread records nothing, and dropout is off.
class PauseTape {
 public:
  PauseTape();
  ~PauseTape();
  PauseTape(const PauseTape&) = delete;
  PauseTape& operator=(const PauseTape&) = delete;

 private:
  std::unique_ptr<internal::RecordOn> scope_;
};

// True while a training tape records on this thread.
bool IsTraining();

// The same values, as a constant: no gradient flows back through it.
Tensor Detach(const Tensor& tensor);

// From the gradient of a `value` that was made of `inputs`, the gradient of each of them; an
// undefined tensor for one that gets none. It runs in the backward pass, with no tape, so it must
// hold by value whatever else it uses.
using GradientFunction = std::function<std::vector<Tensor>(
    const Tensor& gradient, const Tensor& value, const std::vector<Tensor>& inputs)>;

// `value`, whose gradient goes to `inputs` by `backward`, and not through the ops that made it. In
// a step function `backward` is given the rows of some sequences at a time, on any thread.
Tensor WithGradient(const Tensor& value, const std::vector<Tensor>& inputs,
                    GradientFunction backward);

}  // namespace lode
