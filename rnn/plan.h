// The planner: passes over a step's graph that decide where each node runs.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/autograd/explanation.h"
#include "lode/rnn/graph.h"
#include "lode/rnn/step.h"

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
  std::vector<Stage> stages;  // By value.

  Stage StageOf(const Node& node) const { return stages[node.outputs[0]]; }
  // Runs the nodes of one stage as ordinary ops.
  void Replay(Stage stage, Frame& frame) const;
};

// The earliest stage that each value could be computed in; never `kAfter`.
std::vector<Stage> EarliestStages(const Graph& graph);

// Rewrites sums of products so that the terms known earliest are added first, each product starting
// from the sum so far. A product of a `Concat` is such a sum.
Graph Regroup(Graph graph);

// Drops the nodes that no memory or output depends on.
Graph Prune(Graph graph);

// Moves all that it can out of the loop.
Plan Hoist(Graph graph);

// All the passes or, for the stepwise executor, none: every node stays in the loop.
Plan MakePlan(Graph graph, Executor executor);

// For a loop of one wave, where hoisting gains nothing: puts the nodes back into it, to be fused.
// If one is not row-wise it changes nothing and returns that node.
const Node* Unhoist(Plan& plan);

// The nodes by stage, with how those in the loop are run.
Diagram Draw(const Plan& plan);

}  // namespace lode::internal
