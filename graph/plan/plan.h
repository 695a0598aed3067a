// The planner: passes over a step's graph that decide where each node runs.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lode/autograd/explanation.h"
#include "lode/graph/graph.h"

namespace lode::internal {

// When a value is computed, earliest first.
enum class Stage : uint8_t {
  kConstant,  // Once, from captured tensors.
  kStatic,    // Once, for all sequences.
  kBefore,    // Once, for all time steps together: it depends on no memory.
  kLoop,      // At each time step.
  kAfter,     // Once, for all time steps together: no memory depends on it.
};

struct Plan {
  Graph graph;
  std::vector<Stage> stages;    // By value.
  std::vector<bool> wide = {};  // As `FindWide` gives it.
  // Whether it has no memory, so that its loop is one wave, in which each lane is a block of rows.
  bool is_region = false;
  std::vector<int> clocks = {};  // By value, for a stream, whose values differ in their rows.

  bool IsWide(int value) const { return !wide.empty() && wide[value]; }
  Stage StageOf(const Node& node) const { return stages[node.outputs[0]]; }
  // Runs the nodes of one stage as ordinary ops.
  void Replay(Stage stage, Frame& frame) const;
  // The values of the static stage that a later one reads, or that are results.
  std::vector<int> StaticsInUse() const;
};

// The earliest stage that each value could be computed in; never `kAfter`.
std::vector<Stage> EarliestStages(const Graph& graph);

// Rewrites sums of products so that the terms known earliest are added first, each product starting
// from the sum so far. A product of a `Concat` is such a sum.
Graph ReorderSums(Graph graph);

// Moves all that it can out of the loop, but for what makes a wide value or narrows one.
Plan Hoist(Graph graph);

// In a loop with wide values, turns arithmetic, sums and small products into contractions, and
// merges those that can be one pass over memory: a product with the sum or addition that takes it.
Plan Fuse(Plan plan);

// All the passes; and none, for the stepwise executor: every node stays in the loop.
Plan MakePlan(Graph graph);
Plan AsWritten(Graph graph);

// The first node that works on tokens and is not row-wise, or null.
const Node* FindNotRowwise(const Plan& plan);

// For a loop of one wave, where hoisting gains nothing: puts the nodes back into it, to be fused.
void Unhoist(Plan& plan);

// Tiles gain nothing for fewer rows than this, which stay in L2 as they are, nor for more weights,
// which do not stay there and so want all the rows in one product.
inline constexpr int64_t kFewestTiledRows = 256;
inline constexpr int64_t kMostTiledWeights = int64_t{80} * 1024;

// The stage before or after the loop as a region, whose ops hand their results on a tile at a time,
// in cache. Its values keep their numbers. `Tile` gives null if it would gain nothing by that.
Plan AsRegion(const Plan& plan, Stage stage);
std::optional<Plan> Tile(const Plan& plan, Stage stage);

// In a model, puts one node in place of two recurrences that can run side by side.
Graph PairRecurrences(Graph graph);

// The nodes by stage, and, if it is `planned`, how those in the loop are run.
Diagram Draw(const Plan& plan, bool planned);

}  // namespace lode::internal
