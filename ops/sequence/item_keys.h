// Names for the rows of a batch, which random ops key their draws with.
#pragma once

#include "lode/framework/random.h"
#include "lode/framework/tensor.h"

namespace lode::internal {

// The names of a sequence's items, by position. With `Random(sequence)`, item i of sequence s would
// have the name of item s of sequence i.
constexpr Random ItemNames(int64_t sequence) { return Random(~uint64_t{0}).Split(sequence); }

// One int64 for each item at `depth` of the LoD of `like` (see lod.h), with the levels above
// as its LoD. It names that item or, if `per_sequence`, the sequence that holds it. For a step
// tensor it also names the step, in a way that does not depend on the executor.
Tensor ItemKeys(const Tensor& like, int depth, bool per_sequence);

class Op;
// The op that so names the rows of one level.
Op RowKeysOp();

}  // namespace lode::internal
