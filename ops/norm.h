// Norms, and normalisation of each row on its own.
#pragma once

#include <cstdint>

#include "lode/framework/tensor.h"
#include "lode/ops/reduce.h"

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

// Cuts the channels of `x` [N, channels, ...] into `groups`, and gives each group of each row mean
// 0 and variance 1. `gain` and `bias`, where they are given, are [channels].
Tensor GroupNorm(const Tensor& x, int64_t groups, const Tensor& gain = {}, const Tensor& bias = {},
                 const NormOptions& options = {});

// The root of the sum of squares along an axis. Where that is 0, so is the gradient. Axis 0 drops
// the LoD.
Tensor EuclideanNorm(const Tensor& x, int axis = -1, const ReduceOptions& options = {});

// `x` over that norm. Where the norm is 0, so are the result and the gradient. Keeps the LoD.
Tensor UnitNormalize(const Tensor& x, int axis = -1);

}  // namespace lode
