// A forward routine for tiles of one row, as lines that need no dispatch.
#pragma once

#include <vector>

#include "absl/types/span.h"
#include "lode/framework/memory.h"
#include "lode/graph/plan/routine.h"
#include "lode/ops/simd/script.h"

namespace lode::internal {

struct Script {
  Script() = default;
  // A line for each instruction, on the machine's `operands`; none if some are not kernel calls.
  Script(const Plan& plan, const Program& program, absl::Span<const Operand> operands);

  std::vector<simd::Line> lines;
  std::vector<Buffer> panels;  // Those that the weights' own storage does not keep.
};

}  // namespace lode::internal
