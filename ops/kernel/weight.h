// A product with a weight, and its gradients, in the precision that the weight has.
#pragma once

#include "lode/framework/kernel.h"
#include "lode/ops/kernel/product.h"

namespace lode::internal {

// That of the products of `inputs` by `outputs` with `weight`. Only shapes that no batch changes
// decide it.
inline Precision PrecisionFor(const Operand& weight, int64_t inputs, int64_t outputs) {
  constexpr int64_t kLongestInt8Sum = (int64_t{1} << 31) / (127 * 127);
  if (IsNarrow(inputs, outputs)) return Precision::kFloat32;
  const Precision precision = weight.precision();
  return precision == Precision::kInt8 && inputs > kLongestInt8Sum ? Precision::kFloat32
                                                                   : precision;
}

// `matrix`, which lies in `weight`, as a factor. If it is `transposed` it is [outputs, inputs].
template <class T>
Factor<T> WeightFactor(const Operand& weight, View<const T> matrix, bool transposed) {
  const Precision precision = transposed ? PrecisionFor(weight, matrix.cols, matrix.rows)
                                         : PrecisionFor(weight, matrix.rows, matrix.cols);
  return {matrix, transposed, weight.storage, precision, matrix};
}

// The factor that a gradient meets: `w` itself or, in int8, its rounded values as float32. Those
// live as long as its storage or, failing that, `spare`.
Factor<float> StraightThrough(const Factor<float>& w, Buffer& spare);
inline Factor<double> StraightThrough(const Factor<double>& w, Buffer& /*spare*/) { return w; }

// The gradients of y = x w. In bfloat16 they are such products too. In int8 they pass straight
// through the rounding: each is a float32 product of `dy` with the other factor's rounded values.
// `dw` has the layout of `w.matrix`.
template <class T>
void InputGradient(const Factor<T>& w, View<const T> dy, View<T> dx, bool add);
template <class T>
void WeightGradient(const Factor<T>& w, View<const T> x, View<const T> dy, View<T> dw, bool add);

}  // namespace lode::internal
