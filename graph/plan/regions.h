// The pass that finds a model's regions: runs of row-wise ops, which may start with a convolution.
#pragma once

#include <memory>
#include <vector>

#include "lode/graph/plan/executable.h"

namespace lode::internal {

// A region as one op. It runs a large batch in tiles, as a loop with no memory. A small batch, one
// that is being traced or checked, or one that its kernels refuse, goes through its calls.
struct RegionOp {
  static constexpr OpTraits kTraits = {.name = "Region", .of_planner = true};

  Graph calls;                              // See `Excerpt`.
  std::shared_ptr<const Executable> tiled;  // Its sources are the operands, and then `constants`.
  std::vector<Tensor> constants;

  Tensors Compose(absl::Span<const Tensor> inputs) const;
};

// Puts a `RegionOp` in place of the nodes of each region.
Graph FindRegions(Graph graph);

}  // namespace lode::internal
