// A recurrence over sequences, run whole or a window at a time.
#pragma once

#include <memory>
#include <vector>

#include "lode/framework/rank_table.h"
#include "lode/graph/plan/executable.h"
#include "lode/graph/run/waves.h"

namespace lode::internal {

// Enough for the hoisted products to run at full speed, and few enough for L3.
inline constexpr int64_t kWindowTokens = 1024;

// A recurrence whose constants and statics have been computed.
struct Job {
  std::shared_ptr<const Executable> executable;
  Frame frame;  // The statics are in the order of the ranks, and the inputs in the caller's.
  LoDRankTable table;
  bool reverse;

  // `RunPlan` on the tokens of `schedule`, whose lane 0 has the rank `first`.
  std::vector<Tensor> Run(const std::shared_ptr<const Waves>& schedule, int64_t first,
                          std::vector<Tensor>& states) const;
};

// Runs some time steps of some sequences at a time, so that the working memory grows neither with
// their length nor with their number. On a tape it keeps only the states at which the windows
// start. Returns the outputs, none of which may be ragged, and turns `states` from the initial
// memories into the final ones. All are in the caller's order.
std::vector<Tensor> RunInWindows(Job job, std::vector<Tensor>& states);

}  // namespace lode::internal
