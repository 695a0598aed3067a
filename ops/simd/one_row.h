// Products of a matrix and a single row, which would not repay packing.
#pragma once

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

}  // namespace lode::internal::simd
