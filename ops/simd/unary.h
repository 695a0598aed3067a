// Elementwise functions of one operand, and their gradients.
#pragma once

#include "lode/framework/view.h"

namespace lode::internal::simd {

enum class Unary : uint8_t { kTanh, kSigmoid, kRelu };

// y = f(x).
template <class T>
void Map(Unary f, View<const T> x, View<T> y);

// dx = dy f'(x). `known` is y for a function whose slope follows from its value, and otherwise x.
template <class T>
void MapGradient(Unary f, View<const T> known, View<const T> dy, GradientView<T> dx);

}  // namespace lode::internal::simd
