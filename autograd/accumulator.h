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
  // The same for one operand of a call. A `sparse` one gets a place for `AddRows`. One that the
  // call has `twice`, as in `x * x`, is always added to, since neither gradient may overwrite it.
  Operand OpenFor(const TensorType& type, bool sparse, bool twice);
  // The first term's buffer is that of `memory`, which nothing else sees, and which loses it.
  Operand OpenOver(const TensorType& type, Tensor& memory);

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
