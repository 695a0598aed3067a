// Names for the rows of a batch, which random ops key their draws with.
#pragma once

#include "lode/framework/tensor.h"

namespace lode::internal {

// One int64 for each item at `depth` of the LoD of `like` (see `Selection`), with the levels above
// as its LoD. It names that item or, if `per_sequence`, the sequence that holds it. For a step
// tensor it also names the step, in a way that does not depend on the executor.
Tensor ItemKeys(const Tensor& like, int depth, bool per_sequence);

}  // namespace lode::internal
