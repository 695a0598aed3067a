// Repeating rows and sequences to match other sequences.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// Repeats row i of `x` for each row of sequence i of `like`, and takes the LoD of `like`, whose
// values do not matter. `level` names those sequences; a negative one counts from the innermost.
// If `x` has a LoD it must be the levels above. Takes any dtype.
Tensor SequenceExpandAs(const Tensor& x, const Tensor& like, int level = -1);

// Repeats top-level item i of `x`, a sequence or else a row, as many times as sequence i at `level`
// of `like` is long. Each copy is an item of its own, so the result is as deep as `x`. It
// changes the batch, so a step function cannot use it. Takes any dtype.
Tensor SequenceExpand(const Tensor& x, const Tensor& like, int level = -1);

namespace internal {

class Op;
// The op of `SequenceExpandAs`, for one level.
Op SequenceExpandAsOp();

}  // namespace internal
}  // namespace lode
