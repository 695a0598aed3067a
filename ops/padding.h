// To and from padded batches, for exchanging data with other frameworks. These take any dtype.
#pragma once

#include <cstdint>
#include <optional>

#include "lode/framework/tensor.h"

namespace lode {

// How far to pad, and with what.
struct PadOptions {
  // The padded length; by default the longest sequence's. A step function must give it.
  std::optional<int64_t> length = {};
  // The padding, unless `row` is given.
  double value = 0;
  // A whole row to pad with, shaped like one of the operand's. It gets a gradient.
  Tensor row = {};
};

// The innermost sequences of `x` [N, ...] as [sequences, length, ...], with the levels above as its
// LoD. `SequenceLengths` gives their lengths. Throws with the first sequence that is too long.
Tensor SequencePad(const Tensor& x, const PadOptions& options = {});

// The inverse, given the int64 vector of lengths.
Tensor SequenceUnpad(const Tensor& padded, const Tensor& lengths);

// Int64 [sequences, width] with the LoD of `lengths`: 1 where the position is below the length, and
// 0 elsewhere. The width is by default the greatest length; a step function must give it.
Tensor SequenceMask(const Tensor& lengths, std::optional<int64_t> width = {});

}  // namespace lode
