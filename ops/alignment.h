// Forced alignment: when each part of a known transcript was said.
#pragma once

#include <cstdint>

#include "lode/framework/tensor.h"

namespace lode {

// The likeliest CTC alignment of each sequence of `targets` with its frames of `logits`, as in
// `CtcLoss`. The result is int64 [labels, 2], with the LoD of `targets`: each label's first frame
// and the one after its last, counted within the sequence. Throws if there is no alignment.
//
// If `targets` has one level more than `logits`, its innermost sequences are words, and the result
// has a row for each word instead. An empty word starts and ends where the one before it ends.
Tensor CtcAlign(const Tensor& logits, const Tensor& targets, int64_t blank = 0);

}  // namespace lode
