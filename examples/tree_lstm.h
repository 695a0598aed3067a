// A binary Tree-LSTM (Tai et al. 2015).
#pragma once

#include <cstdint>
#include <vector>

#include "lode/lode.h"

namespace lode {

struct TreeLstm {
  // The hidden state of every node, from a vector for each leaf.
  Tensor operator()(const Forest& forest, const Tensor& vectors) const {
    const int64_t width = vectors.dim(1);
    const auto node = [&](bool is_leaf) {
      return [&, is_leaf](Step& step) {
        const StepMemory h = step.Memory(width);
        const StepMemory c = step.Memory(width);
        const std::vector<Tensor> g = is_leaf ? Split(leaf(step.Input(vectors)), 3)
                                              : Split(branch(Concat({h.child(0), h.child(1)})), 5);
        const auto kept = [&](int i) {
          return Sigmoid(forget_bias == 0 ? g[3 + i] : g[3 + i] + forget_bias) * c.child(i);
        };
        const Tensor cell =
            is_leaf ? Sigmoid(g[1]) * Tanh(g[2])
                    : Sigmoid(g[1]) * Dropout(Tanh(g[2]), dropout) + (kept(0) + kept(1));
        const Tensor hidden = Sigmoid(g[0]) * Tanh(cell);
        h.Update(hidden);
        c.Update(cell);
        step.Output(hidden);
      };
    };
    return TreeRnn(forest, node(true), node(false)).outputs[0];
  }

  Linear leaf;    // From the width to 3 times it.
  Linear branch;  // From twice the width to 5 times it.
  double forget_bias = 0;
  double dropout = 0;  // Of what a branch adds to its children's cells.
};

}  // namespace lode
