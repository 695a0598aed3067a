// What an op's gradient kernel reads, and what it may overwrite.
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

// Whether several of a call's `count` operands have one place for their gradients, as in `x * x`.
// The kernel must then add to that place, since neither gradient may overwrite the other.
// `meets(i)` says whether operand i's place overlaps the one in question.
template <class Meets>
bool SharesGradient(int count, const Meets& meets) {
  if (count > 8) return true;  // Zeroing their gradients costs less than comparing them all.
  int found = 0;
  for (int i = 0; i < count; ++i) found += meets(i) ? 1 : 0;
  return found > 1;
}

}  // namespace lode::internal
