// Some rows or sequences of a tensor, for ops and executors that only rearrange.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "lode/framework/access.h"
#include "lode/framework/memory.h"

namespace lode::internal {

// What is known of the rows that `TakeRows` takes. Distinct ones have a cheaper gradient.
enum class Repeats : uint8_t { kPossible, kNone };

// Row i of the result is row `rows[i]` of `x`, or zeros for -1. The result has the LoD `lod`. It
// is differentiable, and takes any dtype.
Tensor TakeRows(const Tensor& x, absl::Span<const int64_t> rows, const LoD& lod = {},
                Repeats repeats = Repeats::kPossible);

// The same for the items at `depth` of x's LoD, which keep their inner levels.
Tensor TakeItems(const Tensor& x, int depth, absl::Span<const int64_t> items,
                 Repeats repeats = Repeats::kPossible);

// Builds a tensor out of the items at one depth of some others, which are alike but for their
// lengths. Its cost follows the number of ranges, not of rows. Ranges of one source must lie apart
// or, if `repeats` allows, be the same.
class Taking {
 public:
  Taking(absl::Span<const Tensor> sources, int depth, Repeats repeats = Repeats::kNone);

  void Take(int64_t begin, int64_t end, int source = 0);
  void TakeBackwards(int64_t begin, int64_t end);
  // These two are for items that are rows.
  void Repeat(int64_t row, int64_t count, int source = 0) { Add({row, rows_, count, source, 0}); }
  void TakeZeros(int64_t count) { Add({0, rows_, count, kZeros, 0}); }

  // `outer` goes above the items' own levels.
  Tensor Finish(const LoD& outer = {});

  static constexpr int kZeros = -1;
  // The rows `from`, `from + step`, ... of a source, which are the result's from `to` on.
  struct Run {
    int64_t from;
    int64_t to;
    int64_t count;
    int source;
    int step;
  };

 private:
  void Add(const Run& run) {
    if (run.count > 0) runs_.push_back(run);
    rows_ += run.count;
  }

  absl::Span<const Tensor> sources_;
  std::vector<absl::Span<const int64_t>> offsets_;  // Of each source's levels from the depth on.
  Repeats repeats_;
  std::vector<std::vector<int64_t>> levels_;
  PoolVector<Run> runs_;
  int64_t rows_ = 0;
};

// The top-level items [begin, end) of `x`, with no copy.
Tensor SliceItems(const Tensor& x, int64_t begin, int64_t end);

}  // namespace lode::internal
