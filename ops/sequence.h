// Rearranging and measuring sequences. These take any dtype.
//
// A `level` names the sequences that an op works within; a negative one counts from the innermost.
// Their children, which are rows or else whole sequences of the next level, move as units, and the
// levels above stay as they are.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "lode/framework/tensor.h"

namespace lode {

// The int64 length of each sequence, with the levels above as its LoD.
Tensor SequenceLengths(const Tensor& x, int level = -1);

// The int64 position of each child in its sequence, with the levels down to `level` as its LoD.
Tensor SequencePositions(const Tensor& x, int level = -1);

// Each sequence, back to front.
Tensor SequenceReverse(const Tensor& x, int level = -1);

// Sequence i of the result is sequence i of each part in turn. The levels above must agree.
Tensor SequenceConcat(absl::Span<const Tensor> parts, int level = -1);

// `lengths[i]` children of sequence i from `starts[i]` on; both are int64 vectors. Throws with the
// first sequence that is overrun.
Tensor SequenceSlice(const Tensor& x, const Tensor& starts, const Tensor& lengths, int level = -1);

// The last `count` rows of each innermost sequence, or all of a shorter one. A stream gives them
// when the sequence ends.
Tensor SequenceTail(const Tensor& x, int64_t count);

// The row at `positions[i]` of innermost sequence i, with the levels above as its LoD. The position
// for an empty sequence is -1, as `SequenceArgmax` gives it, and its row is zeros. Throws with the
// first position that is out of range.
Tensor SequenceGather(const Tensor& x, const Tensor& positions);

// The same elements in rows of `width`. Throws unless that divides each innermost sequence's.
Tensor SequenceReshape(const Tensor& x, int64_t width);

// The int64 vector `ids` without those in `unwanted`. Sequences shrink, perhaps to nothing.
Tensor SequenceErase(const Tensor& ids, absl::Span<const int64_t> unwanted);

// `x` [sequences, width] with innermost sequence i of the vector `updates` added to row i, at the
// int64 `columns`, which have the same LoD. Repeated columns add up. Keeps the LoD of `x`.
Tensor SequenceScatter(const Tensor& x, const Tensor& columns, const Tensor& updates);

}  // namespace lode
