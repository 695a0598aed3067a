// Dropout.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// Which rows share a mask.
struct DropoutOptions {
  // One mask for all the rows of an innermost sequence or, inside a step function, for all of a
  // sequence's time steps: variational dropout.
  bool per_sequence = false;
};

// While a training tape records on this thread, zeroes each element with probability `rate` and
// scales the others to keep the mean. At any other time it returns `x`, so serving needs no switch.
// The mask follows from this thread's `RandomState`, and is the same on both executors.
Tensor Dropout(const Tensor& x, double rate, const DropoutOptions& options = {});

}  // namespace lode
