// What a backward pass returns.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "lode/framework/kernel.h"
#include "lode/framework/tensor.h"

namespace lode {
class Gradients;
namespace internal {

// From the first call on, only the gradients that were named to this count in the norm.
void CountInNorm(Gradients& gradients, const Tensor& of);

}  // namespace internal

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

  // Adds another loss's gradients, as for several small batches that make one step. The cost
  // follows the size of `other`, however many rows the sum has.
  Gradients& operator+=(const Gradients& other);
  // Scales every gradient.
  Gradients& operator*=(double factor);

  // The Euclidean norm of all of them together. Once `Replicas::Average` has averaged some over
  // several ranks, it is that of those alone, so that every rank gets the same.
  double Norm() const;
  // Scales them down to that norm if theirs is larger, and returns the norm that they had. If that
  // is not finite nothing changes, so the optimiser can name the parameter.
  double ClipNorm(double max_norm);

 private:
  friend class Tape;
  friend void internal::CountInNorm(Gradients& gradients, const Tensor& of);

  // One gradient. Terms that come by rows wait until they have as many rows as the sum so far, or
  // until it is read. They are added in order either way, so the bits are the same.
  class Entry {
   public:
    Entry() = default;
    Entry(internal::TensorType type, Gradient gradient)
        : type_(std::move(type)), sum_(std::move(gradient)) {}

    // Undefined for a watched tensor that was not used. Safe on several threads.
    const Gradient& Read() const;
    Gradient& Settle();
    void Add(Gradient term);

   private:
    struct Total;

    internal::TensorType type_;
    Gradient sum_;
    std::vector<Gradient> waiting_;
    int64_t waiting_rows_ = 0;
    std::shared_ptr<Total> total_;  // What `Read` makes of both, if any terms wait.
  };

  internal::Origin KeyOf(const Tensor& of) const;

  std::map<internal::Origin, Entry> entries_;
  std::set<internal::Origin> in_norm_;  // Empty for all.
};

// The same as `+=` and `*=`, on a copy.
inline Gradients operator+(Gradients a, const Gradients& b) { return std::move(a += b); }
inline Gradients operator*(Gradients a, double factor) { return std::move(a *= factor); }

}  // namespace lode
