// Normalisation of each row on its own.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// What keeps a norm finite.
struct NormOptions {
  // Added to the variance, or to the mean square, before the square root.
  double epsilon = 1e-5;
};

// Gives the last axis mean 0 and variance 1, then multiplies by `gain` and adds `bias` where they
// are given. If those have several axes, as many of the last axes are normalised together. Keeps
// the shape and the LoD.
Tensor LayerNorm(const Tensor& x, const Tensor& gain = {}, const Tensor& bias = {},
                 const NormOptions& options = {});

// The same without subtracting the mean: x over its root mean square, times `gain`.
Tensor RmsNorm(const Tensor& x, const Tensor& gain = {}, const NormOptions& options = {});

}  // namespace lode
