// The model of pronounce.cc.
#pragma once

#include <cstdint>

#include "lode/lode.h"

namespace lode {

struct Pronouncer {
  // CTC emits at most one phone a frame, and a letter such as "x" stands for two.
  static constexpr int64_t kFramesALetter = 2;

  Pronouncer(const Parameters& p, int64_t letters, int64_t phones)
      : embed(p / "embed", letters, 32),
        lstm(p / "lstm", 32, 128, {.layers = 2, .bidirectional = true}),
        out(p / "out", 256, kFramesALetter * phones) {}

  // Scores for each phone, and for the blank, at each frame of each word.
  Tensor operator()(const Tensor& words) const {
    const Tensor scores = out(lstm(embed(words)).output);
    return SequenceReshape(scores, scores.dim(1) / kFramesALetter);
  }

  Embedding embed;
  Lstm lstm;
  Linear out;
};

}  // namespace lode
