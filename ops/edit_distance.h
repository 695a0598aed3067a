// How far decoded sequences are from the truth.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "lode/framework/tensor.h"

namespace lode {

// The fewest insertions, deletions and substitutions that turn one sequence into the other.
int64_t EditDistance(absl::Span<const int64_t> a, absl::Span<const int64_t> b);

// The same for each innermost sequence of two int64 vectors, which must have equally many. The
// result is int64, with the outer levels as its LoD.
Tensor EditDistances(const Tensor& a, const Tensor& b);

}  // namespace lode
