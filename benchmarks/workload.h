// What a workload is, and the parts that they are all made with.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "lode/lode.h"

namespace lode::benchmarks {

using Tensors = std::vector<Tensor>;
// From the tensors of a batch to its loss, or its prediction.
using Model = std::function<Tensor(const Tensors&)>;

struct Settings {
  std::string data;  // The folder with ud-ewt/train.conllu and sst/train.txt.
  int64_t batch = 32;
  bool bucketed = false;
  int64_t hidden = 128;  // Of the taggers' recurrent layer.
  // These two multiply the taggers' sentence lengths and their table of words.
  int64_t repeat = 1;
  int64_t vocabulary = 1;
  bool compiled = false;  // Whether the model and its loss are traced and planned once.
  bool infer = false;     // Whether a model that needs no data runs forward only, with no loss.
  Precision precision = Precision::kFloat32;
};

struct Workload {
  Parameters parameters;
  // For each batch, the loss or, if `trains` is false, the prediction. Its tensors are built
  // already.
  std::vector<std::function<Tensor()>> batches;
  bool trains = true;
  bool updates = true;                     // Whether training has an optimiser's step.
  std::optional<AdamWOptions> adamw = {};  // Without these, the optimiser is Adam.
  double most_norm = 0;                    // Unless 0, the gradients are clipped to it.
  int64_t tokens = 0;
  double forward_flops = 0;  // Of the matrix products of all batches.
};

// Sequences of these lengths, whose rows are normal noise.
Tensor Noise(const std::vector<int64_t>& lengths, int64_t width, uint64_t seed);

// Counts the products of `rows` rows by each of the weights of `scope`.
void CountWeights(Workload& workload, const Parameters& scope, int64_t rows);

// `model` itself or, if the settings ask for that, compiled for batches like `example`.
Model Prepared(const Workload& workload, const Settings& settings, const Tensors& example,
               Model model);

// Gives `workload` a call of `model`, so prepared, on each of `batches`.
void AddBatches(Workload& workload, const Settings& settings, const std::vector<Tensors>& batches,
                Model model);

// Gives it one batch in which `predict` maps `x` to a prediction. Training takes the mean squared
// error of that from noise of width `outputs`.
void AddRegression(Workload& workload, const Settings& settings, const Tensor& x, int64_t outputs,
                   const std::function<Tensor(const Tensor&)>& predict);

}  // namespace lode::benchmarks
