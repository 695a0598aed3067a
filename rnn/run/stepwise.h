// The stepwise executor: every node at every step, as an ordinary op. It is the planner's oracle.
#pragma once

#include <vector>

#include "lode/framework/rank_table.h"
#include "lode/graph/plan/plan.h"
#include "lode/graph/run/waves.h"
#include "lode/rnn/run/bind.h"
#include "lode/rnn/step.h"

namespace lode::internal {

// The executor to use: the one that was asked for, unless the tape checks each op.
Executor Choose(Executor asked);

inline Plan PlanFor(Executor executor, Graph graph) {
  return executor == Executor::kPlanned ? MakePlan(std::move(graph)) : AsWritten(std::move(graph));
}

// Over sequences.
RnnResult RunStepwise(const Graph& graph, const Bound& bound, const LoDRankTable& table,
                      bool reverse);

// Over the waves of a forest whose LoD is `lod`. `frame` has the inputs in the order of the tokens.
// Returns the outputs in that order, and adds the tokens' rows to each memory's `states`.
std::vector<Tensor> RunStepwise(const Graph& graph, const Frame& frame, const Waves& schedule,
                                const LoD& lod, std::vector<Tensor>& states);

}  // namespace lode::internal
