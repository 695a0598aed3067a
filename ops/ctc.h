// Connectionist temporal classification (Graves et al. 2006): labelling sequences when nobody knows
// which frame each label belongs to. `logits` is [frames, classes], and the innermost level of its
// LoD gives the sequences. Each function applies the softmax itself.
#pragma once

#include <cstdint>

#include "lode/framework/tensor.h"
#include "lode/ops/paths.h"

namespace lode {

// Options of `CtcLoss`.
struct CtcOptions {
  int64_t blank = 0;  // The class that stands for no label.
  // If set, a sequence with too few frames for its target gets zero loss and gradient instead of
  // throwing, and the number of those is stored here.
  int64_t* skipped = nullptr;
};

// For each sequence, minus the log probability of its sequence of `targets`, summed over all
// alignments. A target needs a frame for each label, and one more between equal neighbours.
Tensor CtcLoss(const Tensor& logits, const Tensor& targets, const CtcOptions& options = {});

// The best class of each frame, with repeats merged and blanks dropped: int64 sequences.
Tensor CtcGreedyDecode(const Tensor& logits, int64_t blank = 0);

// Options of `CtcBeamSearch`.
struct CtcBeamOptions {
  int64_t blank = 0;
  int64_t width = 16;  // Prefixes kept after each frame.
  int64_t n_best = 1;  // The most that are returned; at most `width`.
};

// Prefix beam search: the most probable label sequences, each scored by those of its alignments
// that stayed in the beam. Throws if a frame has no finite softmax.
Hypotheses CtcBeamSearch(const Tensor& logits, const CtcBeamOptions& options = {});

namespace internal {

// Throws unless `logits` has the form above, and `blank` is one of its classes.
void RequireCtcLogits(std::string_view who, const Tensor& logits, int64_t blank);

}  // namespace internal
}  // namespace lode
