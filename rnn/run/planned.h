// The planned executor, over sequences.
#pragma once

#include <memory>

#include "lode/framework/rank_table.h"
#include "lode/graph/plan/executable.h"
#include "lode/rnn/run/bind.h"
#include "lode/rnn/step.h"

namespace lode::internal {

// When nothing is kept for gradients, because there is no tape, because of `recompute`, or because
// a step with wide values would keep too much, a large batch runs in windows, in bounded memory.
RnnResult RunPlanned(const std::shared_ptr<const Executable>& executable, Bound bound,
                     const LoDRankTable& table, bool reverse, bool recompute);

// The same forwards, where the frame has the constant stage and `Plan::StaticsInUse` already.
RnnResult RunFromStatics(const std::shared_ptr<const Executable>& executable, Bound bound,
                         const LoDRankTable& table);

}  // namespace lode::internal
