// Elementwise functions of one operand, and their gradients.
#pragma once

#include "lode/framework/view.h"

namespace lode::internal::simd {

enum class Unary : uint8_t {
  kTanh,
  kSigmoid,
  kRelu,
  kLeakyRelu,
  kGelu,
  kGeluTanh,
  kSilu,
  kSoftplus,
  kLogSigmoid,
  kExp,
  kLog,
  kSqrt,
  kAbs,
  kSin,
  kCos,
  kHuber,
  kElu,
  kLog1p,
  kExpm1,
  kErf,
  kRsqrt,
  kPower,
  kLogGamma,
  kPolygamma,
  kFloor,
  kRound,
  kSign
};

// y = f(x). `parameter` is the slope of a leaky ReLU, Huber's delta, ELU's alpha, an exponent, or
// the order of a polygamma function.
template <class T>
void Map(Unary f, View<const T> x, View<T> y, double parameter = 0);

// dx = dy f'(x). `known` is y for a function whose slope follows from its value, and otherwise x.
template <class T>
void MapGradient(Unary f, View<const T> known, View<const T> dy, GradientView<T> dx,
                 double parameter = 0);

}  // namespace lode::internal::simd
