// Rows as sequences of their own, and back: the two ends of `WithinRows`.
#pragma once

#include <cstdint>

#include "lode/framework/tensor.h"

namespace lode::internal {

// `x` [N, height, ...] as [N * height, ...], with a further innermost level: a sequence for each
// row.
Tensor RowsAsSequences(const Tensor& x);

// The inverse, for innermost sequences that all have `height` rows.
Tensor SequencesAsRows(const Tensor& x, int64_t height);

}  // namespace lode::internal
