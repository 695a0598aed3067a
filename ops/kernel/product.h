// Matrix products for kernels: parallel, and with bits that do not depend on the other rows.
#pragma once

#include "lode/framework/storage.h"
#include "lode/ops/simd/binary.h"

namespace lode::internal {

// An inner size beyond this is a count of rows or words, not the width of a layer.
inline constexpr int64_t kWidestLayer = 16'384;

// The right-hand side of a product.
template <class T>
struct Factor {
  View<const T> matrix;
  bool transposed = false;
  // The storage that `matrix` lies in, to keep its packed form for later calls; or null.
  Storage* storage = nullptr;
  // What both factors are rounded to. It must be float32 for any other `T` than float.
  Precision precision = Precision::kFloat32;
  // If `matrix` is only some of a weight's inputs: all of them, which decide its scales in int8.
  View<const T> whole = {};
  // The matrices like this that its storage holds, such as one for each expert.
  int64_t parts = 1;
};

// c = start + a b. A null `start` stands for zeros; it may be one row (stride 0), or `c`.
template <class T>
void Multiply(const View<const T>& a, const Factor<T>& b, const simd::Source<T>& start,
              const View<T>& c);

// Whether a product with `b` is a dot product for each row. It would fill one lane of a panel, so
// it goes along the rows instead, which gives its sums another order.
inline bool IsOneColumn(const Factor<float>& b) {
  const View<const float>& m = b.matrix;
  return (b.transposed ? m.rows : m.cols) == 1 && m.contiguous() && m.size() > 8 &&
         m.size() <= kWidestLayer && b.precision == Precision::kFloat32;
}

// The panels of `b`, as in simd/pack.h. They live as long as its storage or, failing that, `spare`.
const float* PanelsOf(const Factor<float>& b, Buffer& spare);

// Keeps the packed form of `b` with its storage now, so that no later product has to make it.
void Pack(const Factor<float>& b);
void Pack(const Factor<double>& b);

// c = transpose(a) b, or c += that.
template <class T>
void MultiplyTransposed(View<const T> a, View<const T> b, View<T> c, bool add);

template <>
void Multiply(const View<const float>& a, const Factor<float>& b, const simd::Source<float>& start,
              const View<float>& c);
template <>
void Multiply(const View<const double>& a, const Factor<double>& b,
              const simd::Source<double>& start, const View<double>& c);
template <>
void MultiplyTransposed(View<const float> a, View<const float> b, View<float> c, bool add);
template <>
void MultiplyTransposed(View<const double> a, View<const double> b, View<double> c, bool add);

// Writes the sum of the rows of `x` to `out`, or adds it: the product with a row of ones.
template <class T>
void SumRows(View<const T> x, T* out, bool add);

}  // namespace lode::internal
