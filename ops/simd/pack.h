// The layout in which the matrix product reads its right-hand factor.
#pragma once

#include <cstdint>

#include "lode/framework/view.h"

namespace lode::internal::simd {

// A right-hand factor is packed into panels of this many columns: a cache line for each row, and a
// whole number of vectors on every target.
inline constexpr int64_t kPanel = 16;

constexpr int64_t PanelCount(int64_t cols) { return (cols + kPanel - 1) / kPanel; }

// A packed matrix of `rows` rows, from some panel on.
struct Panels {
  const float* data;
  int64_t rows;

  Panels FromColumn(int64_t col) const { return {data + col * rows, rows}; }
};

// Packs `b`, or its transpose, into `PanelCount(columns) * kPanel * rows` floats.
void Pack(View<const float> b, bool transposed, float* panels);

}  // namespace lode::internal::simd
