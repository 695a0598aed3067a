// The benchmark's models and batches. torch_peer.py does the same arithmetic in PyTorch.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "lode/lode.h"

namespace lode::benchmarks {

struct Settings {
  std::string data;  // The folder with ud-ewt/train.conllu and sst/train.txt.
  int64_t batch = 32;
  bool bucketed = false;
  int64_t hidden = 128;  // Of the taggers' recurrent layer.
  // These two multiply the taggers' sentence lengths and their table of words.
  int64_t repeat = 1;
  int64_t vocabulary = 1;
  bool compiled = false;  // Whether the model is traced and planned once, by `Compile`.
};

struct Workload {
  Parameters parameters;
  // For each batch, the loss or, if `trains` is false, the prediction. Its tensors are built
  // already.
  std::vector<std::function<Tensor()>> batches;
  bool trains = true;
  bool updates = true;   // Whether training has an optimiser's step.
  double most_norm = 0;  // Unless 0, the gradients are clipped to it.
  int64_t tokens = 0;
  double forward_flops = 0;  // Of the matrix products of all batches.
};

// Throws for an unknown name, or data that cannot be read.
Workload MakeWorkload(const std::string& name, const Settings& settings);

}  // namespace lode::benchmarks
