// The checks of paths.h and ctc.h, for rules, which have types and no tensors.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/types/span.h"
#include "lode/framework/rule.h"

namespace lode::internal {

inline TensorType TypeOf(const Rule& rule, int i) {
  return {rule.shape(i), rule.dtype(i), rule.lod(i)};
}

void RequireScores(std::string_view who, std::string_view name, const TensorType& scores);
void RequireLabels(std::string_view who, std::string_view name, const TensorType& labels);
void RequireCtcLogits(std::string_view who, const TensorType& logits, int64_t blank);
// Throws unless the two have equally many innermost sequences, grouped alike.
void RequirePaired(const Rule& rule, const LoD& a, const LoD& b);

// Declares the tokens and the scores of the `Hypotheses` that are decoded from operand 0.
void ResultsAreHypotheses(Rule& rule);

// Throws unless each label of `target`, which is number `sequence`, is a class and not the blank.
void RequireTarget(std::string_view who, absl::Span<const int64_t> target, int64_t sequence,
                   int64_t classes, int64_t blank);

// Throws unless a model's file may have a search keep this many paths; its cost follows them.
inline void RequireSavable(std::string_view who, int64_t paths) {
  constexpr int64_t kMost = 1 << 16;
  Require(paths <= kMost, who, "a saved search may keep ", kMost, " paths, not ", paths);
}

}  // namespace lode::internal
