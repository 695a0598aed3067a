// Normalising rows.
#pragma once

#include "lode/framework/view.h"

namespace lode::internal::simd {

// What a row is given: mean 0 and variance 1, a mean square of 1, or a length of 1.
enum class Unit : uint8_t { kVariance, kMeanSquare, kLength };

// Some rows and what normalises them. A row of `moments` holds the mean that is subtracted, if any,
// and the factor for the rest. For `kLength`, that of a row of zeros is 0.
template <class T>
struct Norm {
  View<const T> x;
  View<T> moments;
  Unit unit;
  const T* gain;  // Null for ones.

  Norm Rows(int64_t begin, int64_t end) const {
    return {x.Rows(begin, end), moments.Rows(begin, end), unit, gain};
  }
  bool centred() const { return unit == Unit::kVariance; }
  // What a row's sum of squares is divided by.
  T divisor() const { return unit == Unit::kLength ? 1 : static_cast<T>(x.cols); }
};

// Finds the moments, and writes the normalised rows times the gain, plus `bias` unless it is null.
template <class T>
void Normalize(const Norm<T>& norm, T epsilon, const T* bias, const View<T>& y);

// The gradient of the rows.
template <class T>
void NormGradient(const Norm<T>& norm, const View<const T>& dy, const GradientView<T>& dx);

// Writes the gradient of the gain, summed over the rows in order.
template <class T>
void GainGradient(const Norm<T>& norm, const View<const T>& dy, T* out);

// Each row of `x` is as many vectors as `lengths` has columns. Writes their Euclidean lengths.
template <class T>
void Lengths(const View<const T>& x, const View<T>& lengths);

}  // namespace lode::internal::simd
