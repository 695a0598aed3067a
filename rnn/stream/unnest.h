// The pass that makes what `WithinRows` does row-wise for the machine.
#pragma once

#include "lode/graph/plan/plan.h"
#include "lode/rnn/stream/controls.h"

namespace lode::internal {

// The sequences that come from a row all have one length. So each such value of a step can be a
// plain row, and each op on them a row-wise kernel that does not allocate. `constants` has the
// step's. If some node cannot be made so, this returns it, and the step's sequences stay.
const Node* Unnest(Plan& plan, const Frame& constants, Controls& controls);

}  // namespace lode::internal
