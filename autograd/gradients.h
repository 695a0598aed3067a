// What a backward pass returns.
#pragma once

#include <map>

#include "lode/framework/kernel.h"
#include "lode/framework/tensor.h"

namespace lode {

// The gradients of one loss, by parameter and by watched tensor. It is a plain value: there is
// nothing to zero, and copies are independent. A gradient that came by rows, as a `Lookup`'s does,
// stays so through sums, scaling and clipping.
class Gradients {
 public:
  // The gradient of a parameter or watched tensor, dense and shaped like it; zeros if the loss does
  // not use it. Throws for any other tensor.
  Tensor operator[](const Tensor& of) const;

  // The same as it is stored, or null if the loss does not use it. Valid until this changes.
  const Gradient* Find(const Tensor& of) const;
  // Replaces a gradient. Throws unless it fits.
  void Set(const Tensor& of, Gradient gradient);

  // Adds another loss's gradients, as for several small batches that make one step.
  Gradients& operator+=(const Gradients& other);
  // Scales every gradient.
  Gradients& operator*=(double factor);

  // The Euclidean norm of all of them together.
  double Norm() const;
  // Scales them down to that norm if theirs is larger, and returns the norm that they had. If that
  // is not finite nothing changes, so the optimiser can name the parameter.
  double ClipNorm(double max_norm);

 private:
  friend class Tape;

  struct Entry {
    internal::TensorType type;
    Gradient gradient;  // Undefined for a watched tensor that was not used.
  };

  internal::Origin KeyOf(const Tensor& of) const;

  std::map<internal::Origin, Entry> entries_;
};

// The same as `+=` and `*=`, on a copy.
inline Gradients operator+(Gradients a, const Gradients& b) { return std::move(a += b); }
inline Gradients operator*(Gradients a, double factor) { return std::move(a *= factor); }

}  // namespace lode
