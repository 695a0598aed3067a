// Normalising rows.
#pragma once

#include "lode/framework/view.h"

namespace lode::internal::simd {

// Some rows and what normalises them. A row of `moments` holds the mean that is subtracted, which
// is 0 unless `centred`, and the factor that gives the rest a unit mean square.
template <class T>
struct Norm {
  View<const T> x;
  View<T> moments;
  bool centred;
  const T* gain;  // Null for ones.

  Norm Rows(int64_t begin, int64_t end) const {
    return {x.Rows(begin, end), moments.Rows(begin, end), centred, gain};
  }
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

}  // namespace lode::internal::simd
