// Normalisation by the figures of a batch.
#pragma once

#include <cstdint>

#include "lode/graph/parameters.h"

namespace lode {

// The form of a `BatchNormalization`.
struct BatchNormalizationOptions {
  // Added to the variance.
  double epsilon = 1e-5;
  // How far each training batch moves the running figures.
  double momentum = 0.1;
  // Whether there are a gain and a bias.
  bool affine = true;
};

// PyTorch's `BatchNorm1d` or `BatchNorm2d` over all the rows of a batch, with its "weight" and
// "bias", and its statistics "running_mean", "running_var" and "num_batches_tracked".
//
// While a training tape records, it uses the batch's own figures and moves the running ones, so it
// throws in a step function, and in two branches of a `Fork`. A channel that has fewer than two
// values, or is not finite, leaves the mean and the variance as they were. At any other time it
// uses the running figures, and each row is on its own.
class BatchNormalization {
 public:
  BatchNormalization(const Parameters& parameters, int64_t channels,
                     const BatchNormalizationOptions& options = {});

  // Keeps the shape, [N, channels] or [N, height, channels], and the LoD.
  Tensor operator()(const Tensor& x) const;

 private:
  BatchNormalizationOptions options_;
  Parameter weight_, bias_, mean_, variance_, batches_;
};

}  // namespace lode
