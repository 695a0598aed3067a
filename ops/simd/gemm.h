// The float32 matrix product, on one thread.
//
// Each element of a result is one chain of FMAs over the inner dimension, in order, starting from
// its initial value. No tile size, blocking or vector width changes that, so neither do the bits.
#pragma once

#include "lode/ops/simd/binary.h"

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

// c = start + a b. A null `start` stands for zeros, and it may be `c`.
void Multiply(View<const float> a, Panels b, Source<float> start, View<float> c);

// c = transpose(a) b, or c += that.
void MultiplyTransposed(View<const float> a, Panels b, View<float> c, bool add);

// Does FMAs on registers alone, `rounds` times over, and returns the number of floating-point
// operations: timing it gives the machine's peak.
int64_t BurnFmas(int64_t rounds);

}  // namespace lode::internal::simd
