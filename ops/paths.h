// What decoders return, and how far it is from the truth.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "lode/framework/tensor.h"
#include "lode/framework/view.h"

namespace lode {

// The most probable label sequences for each input sequence, best first.
struct RankedPaths {
  Tensor labels;  // Int64, with two LoD levels for the input's last: sequence > path > label.
  Tensor scores;  // The log probability of each path, as sequence > path.
};

// The fewest insertions, deletions and substitutions that turn one sequence into the other.
int64_t EditDistance(absl::Span<const int64_t> a, absl::Span<const int64_t> b);

// The same for each innermost sequence of two int64 vectors, which must have equally many. The
// result is int64, with the outer levels as its LoD.
Tensor EditDistances(const Tensor& a, const Tensor& b);

namespace internal {

struct Path {
  std::vector<int64_t> labels;
  double score = 0;
};

// `paths` has a list for each innermost sequence of `scores`, which gives the dtype too.
RankedPaths PackPaths(const std::vector<std::vector<Path>>& paths, const Tensor& scores);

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
// Throws unless the two have equally many innermost sequences, grouped alike.
void RequirePaired(std::string_view who, const LoD& a, const LoD& b);

}  // namespace internal
}  // namespace lode
