// Takes a recurrence whose step is not row-wise, such as one that attends to a source, through the
// new rows of some streams. It runs on tensors, and so allocates.
#pragma once

#include "lode/rnn/stream/live_plan.h"
#include "lode/rnn/stream/states.h"

namespace lode::internal {

// `operands` are those of the loop's node, and then its results, for all the streams.
void ReplayLoop(const LiveLoop& loop, const Operand* operands, absl::Span<const Arrival> arrivals,
                States& states);

}  // namespace lode::internal
