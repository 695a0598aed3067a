// The running sum of one value's gradient.
#pragma once

#include <vector>

#include "lode/framework/kernel.h"

namespace lode::internal {

// Holds nothing until the first term, and keeps terms that come by rows as rows.
class Accumulator {
 public:
  bool empty() const { return !dense_.defined() && pieces_.empty(); }

  // A buffer for a gradient kernel: a new one to write, or the sum so far to add to.
  Operand Open(const TensorType& type);
  // The same, but always one to add to.
  Operand OpenToAdd(const TensorType& type);
  // A place for a kernel's `AddRows`.
  Operand OpenRows(const TensorType& type);

  void Add(Gradient term);
  void Add(Accumulator other);

  // The sum, which is sparse if every term was. Leaves the accumulator empty.
  Gradient Take(const TensorType& type);
  // The sum as a whole tensor of `type`.
  Tensor TakeDense(const TensorType& type);

 private:
  Tensor dense_;
  std::vector<Gradient> pieces_;
};

}  // namespace lode::internal
