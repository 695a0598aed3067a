// Losses that compare two float tensors of one shape [N, ...]. Each gives [N], the mean over each
// row, with their LoD; so `Mean` of it is the mean over all elements. Both get gradients.
#pragma once

#include "lode/framework/tensor.h"

namespace lode {

// The squared difference.
Tensor MseLoss(const Tensor& prediction, const Tensor& target);

// The absolute difference.
Tensor L1Loss(const Tensor& prediction, const Tensor& target);

// Where `HuberLoss` turns from square to line.
struct HuberOptions {
  double delta = 1;
};

// For a difference d: d^2 / 2 up to |d| = delta, and delta (|d| - delta / 2) beyond.
Tensor HuberLoss(const Tensor& prediction, const Tensor& target, const HuberOptions& options = {});

// How `BinaryCrossEntropy` weighs its two sides.
struct BinaryCrossEntropyOptions {
  // Multiplies the loss of positive targets.
  double positive_weight = 1;
};

// The cross-entropy of sigmoid(logits) with targets in [0, 1]. It applies the sigmoid itself, and
// stays finite for any finite logit.
Tensor BinaryCrossEntropy(const Tensor& logits, const Tensor& targets,
                          const BinaryCrossEntropyOptions& options = {});

}  // namespace lode
