// What the matrix products have in common in cutting their work into blocks.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lode/framework/thread_state.h"

namespace lode::internal::simd {

// A product of more rows than this fetches its own operands ahead. A smaller one is usually a step
// of a recurrence, whose operands are in cache and which has better things to fetch.
inline constexpr int64_t kManyRows = 52;

// `unit` is a power of two.
constexpr int64_t RoundUp(int64_t size, int64_t unit) { return (size + unit - 1) & -unit; }

// The size of the fewest equal parts of `total`, none above `most`, in multiples of `unit`.
constexpr int64_t EvenPart(int64_t total, int64_t most, int64_t unit) {
  if (total <= most) return std::max<int64_t>(total, 1);
  const int64_t parts = (total + most - 1) / most;
  return ((total + parts - 1) / parts + unit - 1) / unit * unit;
}

// Whether to take the blocks of a weight backwards. A recurrence reads the same weights at every
// step, and going the other way each time starts with those that are still in cache.
inline bool TurnAround() {
  bool& backwards = ThreadState::Current().backwards;
  return backwards = !backwards;
}

}  // namespace lode::internal::simd
