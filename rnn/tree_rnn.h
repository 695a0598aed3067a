// Recurrence from the leaves of trees to their roots.
#pragma once

#include "lode/autograd/explanation.h"
#include "lode/rnn/forest.h"
#include "lode/rnn/step.h"

namespace lode {

// How `TreeRnn` runs.
struct TreeOptions {
  Executor executor = Executor::kPlanned;
};

// Runs `function` at every node, children first, batching all nodes of one height. In the step,
// `Input` gives a node its row of a tensor with the forest's LoD, `Static` gives it its tree's row,
// and a memory is read through `children()` or `child(i)`. The outputs have a row for each node,
// and the finals are the memories of the roots; an empty tree has zeros.
RnnResult TreeRnn(const Forest& forest, const StepFunction& function,
                  const TreeOptions& options = {});

// The same with one function for the leaves and one for the other nodes, which must have the same
// memories and outputs in the same order. An input of `leaf` may have the forest's `leaf_lod`.
RnnResult TreeRnn(const Forest& forest, const StepFunction& leaf, const StepFunction& branch,
                  const TreeOptions& options = {});

// The plan that `TreeRnn` makes for one function.
Explanation Explain(const Forest& forest, const StepFunction& function,
                    const TreeOptions& options = {});

}  // namespace lode
