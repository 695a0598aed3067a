// Recurrence over the sequences of a LoD.
#pragma once

#include "lode/autograd/explanation.h"
#include "lode/rnn/step.h"

namespace lode {

// What `DynamicRnn` runs over, and how.
struct RnnOptions {
  // The level whose sequences are stepped through; -1 is the innermost. At an outer level a step's
  // input is a subsequence, and a recurrence may run inside the step.
  int level = -1;
  // From each sequence's own last item to its first. Outputs stay in the input's order.
  bool reverse = false;
  Executor executor = Executor::kPlanned;
  // Keeps only a few states of a long batch, and computes the rest again in the backward pass: far
  // less memory, for a second forward pass. It applies to the planned executor, when each output is
  // one row a step.
  bool recompute = false;
};

// Runs `function` at every time step of every sequence of `lod`, with no padding. A sequence's
// results do not depend on the rest of the batch. Throws `Error` for a misuse of the step.
RnnResult DynamicRnn(const LoD& lod, const StepFunction& function, const RnnOptions& options = {});

// The plan that `DynamicRnn` makes for the same arguments: which ops run where. It runs no step.
Explanation Explain(const LoD& lod, const StepFunction& function, const RnnOptions& options = {});

}  // namespace lode
