// What tells one kind of optimiser from another.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lode/data/safetensors.h"
#include "lode/train/internal/update.h"

namespace lode::internal {

struct Method {
  std::string name;
  double learning_rate;
  double weight_decay;
  bool dense_updates;
  std::vector<std::string> state;  // The names of the tensors in a slot.
  Metadata options;                // Those besides the above.
  // Gives a job its rule or its results, from its parameter's own rate and decay. It changes
  // nothing else.
  std::function<void(UpdateJob& job, double rate, double weight_decay)> plan;
};

}  // namespace lode::internal
