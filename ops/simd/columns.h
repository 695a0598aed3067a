// Sums and maps down the columns of a matrix, each of which has figures of its own: a batch norm's.
#pragma once

#include "lode/framework/view.h"

namespace lode::internal::simd {

// For each column of `x`, which has rows: its mean, and the sum of its squared distances from that.
template <class T>
void ColumnMoments(const View<const T>& x, T* means, T* squares);

// For each column, the sum of `dy`, and that of `dy` (x - mean).
template <class T>
void ColumnSlopes(const View<const T>& x, const View<const T>& dy, const T* mean, T* sums,
                  T* products);

// The numbers of each column in (x - mean) scale + shift.
template <class T>
struct ColumnMap {
  const T* mean;
  const T* scale;
  const T* shift;
};

// Writes that to `y`.
template <class T>
void MapColumns(const View<const T>& x, const ColumnMap<T>& map, const View<T>& y);

// Gives `dx` that plus `gain` times `dy`.
template <class T>
void MapColumnsGradient(const View<const T>& x, const ColumnMap<T>& map, const T* gain,
                        const View<const T>& dy, const GradientView<T>& dx);

}  // namespace lode::internal::simd
