// The model of sentiment.cc.
#pragma once

#include <cstdint>

#include "examples/tree_lstm.h"
#include "lode/lode.h"

namespace lode {

struct SentimentModel {
  static constexpr int64_t kWidth = 128;

  SentimentModel(const Parameters& p, int64_t words, int64_t labels)
      : embed(p / "embed", words, kWidth, {.stddev = 0.05}),
        tree{.leaf = Linear(p / "leaf", kWidth, 3 * kWidth),
             .branch = Linear(p / "branch", 2 * kWidth, 5 * kWidth),
             .forget_bias = 1,
             .dropout = 0.2},
        out(p / "out", kWidth, labels) {}

  // Label scores for every node.
  Tensor operator()(const Tensor& parents, const Tensor& words) const {
    return out(Dropout(tree(Forest(parents), Dropout(embed(words), 0.5)), 0.5));
  }

  Embedding embed;
  TreeLstm tree;
  Linear out;
};

}  // namespace lode
