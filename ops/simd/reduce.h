// Maxima and softmaxes down the columns of a contiguous block. One column is read as one run, and
// has the same bits as among others.
#pragma once

#include "lode/framework/view.h"

namespace lode::internal::simd {

// The largest element of each column or, if `least`, the smallest; NaN if there is one. The block
// must have rows. It takes int64 too.
template <class T>
void Extreme(const View<const T>& x, bool least, T* out);

// The same, row after row, which suits wide rows. Of 0 and -0 it may keep another.
template <class T>
void ExtremeOfRows(const View<const T>& x, bool least, T* out);

// The same for each row, into the one element of that row of `out`. It takes floats only.
template <class T>
void ExtremeOfEachRow(const View<const T>& x, bool least, const View<T>& out);

// The sum of each column, over `divisor`. It suits a small block.
template <class T>
void SumColumns(const View<const T>& x, T divisor, T* out);

// The first position that holds `value`, which may be NaN, or -1. It takes int64 too.
template <class T>
int64_t Find(const T* x, int64_t count, T value);

// Gives each column's `dy` to its first element that equals its `extreme`, and 0 to the others.
template <class T>
void ExtremeGradient(const View<const T>& x, const T* extreme, const T* dy,
                     const GradientView<T>& dx);

// The sum of e^x is `sum` e^`shift`, where `shift` keeps it in range.
template <class T>
struct ExpSum {
  T shift;
  T sum;
};
template <class T>
ExpSum<T> SumExp(const T* x, int64_t count);

// Writes `scale` e^(x - `shift`) + `offset` to `to`, or adds it.
template <class T>
void PutExp(const T* x, int64_t count, T shift, T scale, T offset, T* to, bool add);

// ln of the sum of e^x for each column, and its gradient.
template <class T>
void LogSumExp(const View<const T>& x, T* out);
template <class T>
void LogSumExpGradient(const View<const T>& x, const T* dy, const GradientView<T>& dx);

// The softmax of each column or its logarithm, and the gradient. `y` may be `x`, and `dx` `dy`.
template <class T>
void Softmax(const View<const T>& x, bool log, T* y);
template <class T>
void SoftmaxGradient(const View<const T>& y, bool log, const T* dy, T* dx, bool add);

}  // namespace lode::internal::simd
