// Some rows or sequences of a tensor, for ops and executors that only rearrange.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "lode/framework/access.h"

namespace lode::internal {

// What is known of the rows that `TakeRows` takes. Distinct ones have a cheaper gradient.
enum class Repeats : uint8_t { kPossible, kNone };

// Row i of the result is row `rows[i]` of `x`, or zeros for -1. The result has the LoD `lod`. It
// is differentiable, and takes any dtype.
Tensor TakeRows(const Tensor& x, absl::Span<const int64_t> rows, const LoD& lod = {},
                Repeats repeats = Repeats::kPossible);

// The same for the items at `depth` of x's LoD (see `Selection`), which keep their inner levels.
Tensor TakeItems(const Tensor& x, int depth, std::vector<int64_t> items,
                 Repeats repeats = Repeats::kPossible);

// The top-level items [begin, end) of `x`, with no copy.
Tensor SliceItems(const Tensor& x, int64_t begin, int64_t end);

}  // namespace lode::internal
