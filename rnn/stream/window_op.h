// The ops that a graph with explicit state has besides the model's own.
#pragma once

#include <algorithm>
#include <memory>

#include "absl/functional/function_ref.h"
#include "lode/framework/op.h"
#include "lode/graph/graph.h"
#include "lode/rnn/stream/layout.h"

namespace lode::internal {

// An op that slides in time (see reach.h), on the new rows of some streams.
//
// Its operands are the op's; then the frames that each stream had before, and has now; then the
// state that it keeps. It gives the op's new rows, and then that state for the next call.
struct WindowOp {
  static constexpr OpTraits kTraits = {.name = "Window", .of_planner = true};
  static constexpr int kNewRows = -1;  // In place of a past: the new rows will do.
  static constexpr int kWeight = -2;   // The operand has no rows in time.
  static constexpr int kWhole = -3;    // Nor has this, but it has an item for each source.

  Op op;
  Reach reach;
  std::shared_ptr<const Layout> layout;
  int from = 0;  // The clock of the operands, and that of the results.
  int to = 0;
  int results = 1;
  absl::InlinedVector<int, 4> pasts = {};  // By operand, its place in `Layout::kept`.
  int memory = -1;                         // The last result of an op that feeds back.

  bool keeps() const { return memory >= 0 || std::ranges::max(pasts) >= 0; }

  // Each operand that is read whole is cut by its own LoD, which `lod_of(i)` gives.
  void RequireOneLoD(absl::FunctionRef<LoD(int)> lod_of) const;

  void Infer(Rule& /*rule*/) const {}
  Tensors Expand(absl::Span<const Tensor> inputs) const;
};

// Gives its operand back. As a window onto a later clock, it is a delay.
Op CopyOp();

// An op that only passes its operand on is such a copy, where nothing takes a gradient.
void CopyIfItPassesOn(const Graph& graph, Node& node);

// Operands: a memory, the frames of each stream, and a row for all or for each. It gives the memory
// or, if that has no rows yet, the row for each stream.
Op StartOp();

}  // namespace lode::internal
