// The loss for classification.
#pragma once

#include <cstdint>
#include <optional>

#include "lode/framework/tensor.h"

namespace lode {

// How labels count.
struct CrossEntropyOptions {
  // A label whose rows have no loss and no gradient. It need not be a class.
  std::optional<int64_t> ignore_index = {};
  // A factor for each class, [classes].
  Tensor class_weights = {};
  // The share of the target, in [0, 1], that is spread evenly over all classes.
  double label_smoothing = 0;
};

// -ln softmax(logits)[label] for each row: `logits` is [N, classes], `labels` is int64 [N], and the
// result is [N] with their LoD. `Mean` of it divides by N, ignored rows and weights or not. Throws
// with the first label that is out of range.
//
// Soft labels are floats shaped like the logits: a probability for each class, which weighs that
// class's loss. They take a gradient too, and no `ignore_index`.
Tensor CrossEntropy(const Tensor& logits, const Tensor& labels,
                    const CrossEntropyOptions& options = {});

}  // namespace lode
