// The ops that batch a recurrence by a rank table. All are differentiable, and take any dtype.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "lode/framework/rank_table.h"
#include "lode/framework/tensor.h"

namespace lode {

// Which way time runs.
struct TimeStepOptions {
  // From each sequence's own last item to its first.
  bool reverse = false;
};

// One tensor for each time step, holding that step's item of every sequence that is still alive, in
// rank order. The items keep the levels below the ranked one. If every sequence is empty there is
// one step, of no rows. The LoD of `x` must be the table's, down to the ranked level.
std::vector<Tensor> ToTimeSteps(const Tensor& x, const LoDRankTable& table,
                                const TimeStepOptions& options = {});

// The inverse: the caller's order and the table's LoD, empty sequences included.
Tensor FromTimeSteps(absl::Span<const Tensor> steps, const LoDRankTable& table,
                     const TimeStepOptions& options = {});

// The items of the sequences that are alive at `step`, from a tensor in rank order. No copy.
Tensor ShrinkMemory(const Tensor& memory, int64_t step, const LoDRankTable& table);

// `x`, which has one row or one sequence for each ranked sequence, in rank order. It may have the
// table's coarse LoD above those, which is dropped.
Tensor ReorderByRank(const Tensor& x, const LoDRankTable& table);

// The inverse: the caller's order, under the table's coarse LoD.
Tensor RestoreOrder(const Tensor& x, const LoDRankTable& table);

}  // namespace lode
