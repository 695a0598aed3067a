// What `BatchNormalization` does in training.
#pragma once

#include "lode/framework/tensor.h"

namespace lode::internal {

struct BatchNormed {
  Tensor y;
  Tensor mean;  // The running figures after this batch: constants.
  Tensor variance;
};

// Gives each channel of `x` [N, ..., channels] mean 0 and variance 1, then the gain and the bias,
// and moves the running figures by `momentum`. A channel that has fewer than two values, or is not
// finite, leaves them as they were.
BatchNormed BatchNorm(const Tensor& x, const Tensor& gain, const Tensor& bias, const Tensor& mean,
                      const Tensor& variance, double momentum, double epsilon);

}  // namespace lode::internal
