// Transducers (Graves 2012). An utterance of T frames and U labels has a lattice of T (U + 1) rows,
// and two LoD levels lay those out with no padding: utterance > frame > label position.
#pragma once

#include <cstdint>

#include "lode/framework/tensor.h"
#include "lode/ops/pairs.h"

namespace lode {

// Options of `TransducerLoss`.
struct TransducerOptions {
  int64_t blank = 0;  // The class that moves on to the next frame.
};

// For each utterance, minus the log probability of its sequence of `targets`, summed over all
// alignments. Row u of a frame's `logits` [rows, classes] scores what follows the first u labels;
// it applies the softmax itself. An utterance with no frames must have no labels, and costs 0.
Tensor TransducerLoss(const Tensor& logits, const Tensor& targets,
                      const TransducerOptions& options = {});

}  // namespace lode
