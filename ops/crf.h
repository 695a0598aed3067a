// A linear-chain conditional random field (Lafferty et al. 2001). `emissions` is [rows, tags], and
// the innermost level of its LoD gives the sequences. A path's score is the sum of its emissions,
// its transitions, and the start and end weights of its first and last tags.
#pragma once

#include <cstdint>

#include "lode/framework/tensor.h"
#include "lode/ops/paths.h"
#include "lode/ops/tag_rules.h"

namespace lode {

// A CRF's weights, which are zero where they are left out, and its rules. A weight of minus
// infinity forbids its transition too.
struct CrfOptions {
  Tensor transitions = {};  // [from, to]
  Tensor start = {};        // [tags]
  Tensor end = {};          // [tags]
  TagRules rules = {};
};

// For each sequence, minus the log probability of its `tags`; 0 for an empty one. Throws, naming
// the position, if they take a forbidden transition.
Tensor CrfLoss(const Tensor& emissions, const Tensor& tags, const CrfOptions& options = {});

// The three below record nothing on a tape. They throw if a score is NaN, or if no path is allowed.

// The best path of each sequence, by Viterbi's algorithm: an int64 tag for each row.
Tensor CrfDecode(const Tensor& emissions, const CrfOptions& options = {});

// The `n` best paths of each sequence, or all if there are fewer.
Hypotheses CrfNBest(const Tensor& emissions, int64_t n, const CrfOptions& options = {});

// The probability of each tag at each row, shaped like `emissions`.
Tensor CrfMarginals(const Tensor& emissions, const CrfOptions& options = {});

}  // namespace lode
