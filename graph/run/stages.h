// The planned executor's core: all the stages of a plan, over some waves.
#pragma once

#include <memory>
#include <vector>

#include "lode/graph/plan/executable.h"
#include "lode/graph/run/waves.h"

namespace lode::internal {

// Runs a plan that `is_region` on so many rows of the inputs in `frame`, and puts its outputs
// there.
void RunRegion(const std::shared_ptr<const Executable>& region, int64_t rows, Frame& frame);

// Runs the stages before, in and after the loop, and returns the graph's outputs in the order of
// the tokens.
//
// `frame` has the constants, the statics in the order of the lanes, and the inputs in the order of
// the tokens. `states` has the first rows of each memory's state array, and gets all of them.
std::vector<Tensor> RunPlan(const std::shared_ptr<const Executable>& executable,
                            const std::shared_ptr<const Waves>& schedule, Frame frame,
                            std::vector<Tensor>& states);

}  // namespace lode::internal
