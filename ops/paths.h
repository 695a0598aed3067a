// What decoders return.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "lode/framework/tensor.h"
#include "lode/framework/view.h"

namespace lode {

// The likeliest sequences of tokens, labels or tags for each source sequence, best first. Any LoD
// levels above the sources stay.
struct Hypotheses {
  Tensor tokens;  // Int64, with the LoD source > hypothesis > token.
  Tensor scores;  // The log probability of each, with the LoD source > hypothesis.
};

namespace internal {

struct Path {
  std::vector<int64_t> labels;
  double score = 0;
};

// `paths` has a list for each innermost sequence of `scores`, which gives the dtype too.
Hypotheses PackPaths(const std::vector<std::vector<Path>>& paths, const Tensor& scores);

// The offsets of the last level, and the levels above it.
inline absl::Span<const int64_t> InnerOffsets(const LoD& lod) {
  return lod.Offsets(lod.levels() - 1);
}
inline LoD OuterLevels(const LoD& lod) { return lod.Outer(lod.levels() - 1); }

template <class T>
View<const T> ScoresOf(const Tensor& scores) {
  return {scores.data<T>().data(), scores.dim(0), scores.dim(1), scores.dim(1)};
}

// Throw unless an operand is float [rows, classes], or an int64 vector, with a LoD.
void RequireScores(std::string_view who, std::string_view name, const Tensor& scores);
void RequireLabels(std::string_view who, std::string_view name, const Tensor& labels);

}  // namespace internal
}  // namespace lode
