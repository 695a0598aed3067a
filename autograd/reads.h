// What must be kept for an op's gradient kernel.
#pragma once

#include "lode/framework/op.h"

namespace lode::internal {

// Whether the kernel reads operand `i` of `count`, given which of them `take` a gradient. Each of
// the two factors of a contraction is read only for the other's, so `x * 0.5` does not keep `x`.
template <class Takes>
bool GradientReads(const Op& op, int i, int count, const Takes& takes) {
  const Operands& reads = op.traits().reads_inputs;
  const bool factors = op.def().contract != nullptr && count == 2 && reads.Has(0) && reads.Has(1);
  return factors ? takes(1 - i) : reads.Has(i);
}

}  // namespace lode::internal
