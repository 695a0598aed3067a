// Products of a matrix and a single row.
#pragma once

#include <cstdint>

#include "lode/framework/view.h"

namespace lode::internal::simd {

// out[j] = x . rows[j].
template <class T>
void Dots(const T* x, const View<const T>& rows, T* out);

// Writes the sum of weights[j] rows[j], taken in order, to `out`, or adds it.
template <class T>
void WeightedSum(const T* weights, const View<const T>& rows, T* out, bool add);

// out[j] += weights[j] x.
template <class T>
void AddOuter(const T* weights, const T* x, const View<T>& out);

// Weights of up to so many elements fit L1. Larger ones meet a row in blocks of so many columns.
inline constexpr int64_t kSmallFloats = 8192;
inline constexpr int64_t kRowBlock = 64;

// out = start + x b, with the bits of gemm.h, for a `b` of `depth` rows and `cols` columns that is
// packed in `panels`. A null `start` stands for zeros. So short a call is worth keeping in
// registers.
void MultiplyRow(const float* x, int64_t depth, const float* panels, const float* start, float* out,
                 int64_t cols);

}  // namespace lode::internal::simd
