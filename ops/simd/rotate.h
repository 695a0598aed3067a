// Turning pairs of columns.
#pragma once

#include "lode/framework/view.h"

namespace lode::internal::simd {

// How the rows of a matrix turn. Their columns are heads of `2 * pairs`.
struct Rotation {
  View<const int64_t> positions;  // One for each row.
  const double* rates;            // For each pair: whole turns from one position to the next.
  int64_t pairs;
  bool interleaved;  // Whether a pair is neighbours, and not `pairs` apart.
};

// Writes the turned rows of `x` to `out`, or adds them.
template <class T>
void Rotate(const Rotation& rotation, View<const T> x, View<T> out, bool add);

}  // namespace lode::internal::simd
