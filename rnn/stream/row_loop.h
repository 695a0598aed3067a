// A recurrence within each row, as a row-wise kernel for one live stream or set of them.
#pragma once

#include <cstdint>

#include "lode/graph/plan/plan.h"

namespace lode::internal {

// It takes the operands of a `RecurrenceOp` and gives its results, but each sequence, of `length`
// rows, is one row. `plan` is row-wise, and has no static stage and none after its loop. The op has
// buffers of its own, so one thread may run it at a time.
Op RowLoopOp(Plan plan, Frame constants, int64_t length, bool reverse);

}  // namespace lode::internal
