// Layers whose memory is a matrix. torch_cells.py does the same arithmetic in PyTorch.
#pragma once

#include <string>

#include "benchmarks/workload.h"

namespace lode::benchmarks {

struct CellSettings {
  bool infer = false;
  int64_t head = 32;                // The width is the largest multiple of it up to 128.
  std::string spelling = "einsum";  // Or "broadcast", or "matmul".
  bool transposed = false;          // The memory's last two axes change places.
  // What the step function has: "layer", all of it; "recurrence", with the projections around the
  // step; or "alone", the recurrence and no projections at all.
  std::string step = "layer";
  int64_t length = 0;  // Unless 0, the batch is one sequence of this many tokens.
};

bool IsCell(const std::string& name);
Workload MakeCell(const std::string& name, const CellSettings& settings);

}  // namespace lode::benchmarks
