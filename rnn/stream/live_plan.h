// The pass that readies a graph with explicit state for the machine.
#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "lode/graph/plan/executable.h"
#include "lode/rnn/stream/live_model.h"

namespace lode::internal {

// The loop of a recurrence, without what it hoists.
struct LiveLoop {
  std::shared_ptr<const Executable> executable;
  Frame constants;
  // Its values for the operands of its node, and then for the results; -1 for one that it ignores.
  std::vector<int> values = {};
  int first_memory = 0;    // In `Layout::kept`.
  int64_t bands = 0;       // If it has any, nothing is hoisted, and they are the rows of its tile.
  bool by_source = false;  // Whether its statics have an item for each source, or one for all.
  bool replays = false;    // Whether it is not row-wise. Nothing is then hoisted out of its node.
};

// All of a model as one list of kernels. Its windows, its loops and the names of its rows are
// hosted nodes, which keep their state in place, so the state is not among its inputs and outputs.
struct LivePlan {
  std::shared_ptr<const Executable> executable;
  Frame constants;  // By value; those of the streamed graph keep their numbers.
  Controls controls;
  std::map<int, LiveLoop> loops = {};  // By node.
};

// What depends on the weights alone is computed now. Throws in the name of `who` for a step that
// would allocate, if it is to run in `real_time`.
LivePlan PlanLive(const LiveModel& model, bool real_time, std::string_view who);

}  // namespace lode::internal
