// What checkpoints and the trainer must know of an optimiser.
#pragma once

#include <string>

#include "lode/train/optimizer.h"

namespace lode::internal {

// The shortest text that reads back as `value`, in any locale.
std::string Exactly(double value);

struct OptimizerAccess {
  static constexpr const char* kRateKey = "learning rate";

  // By name: what it was made with, and what can be set afterwards.
  static Metadata Options(const Optimizer& optimizer);
  static Metadata Rates(const Optimizer& optimizer);
  // `Optimizer::Load`, which also takes the rates if the metadata has them.
  static absl::Status LoadWithRates(Optimizer& optimizer, const TensorMap& tensors);
  // The tensors, shaped like it, that are kept for each parameter that has taken a step.
  static int64_t StateCount(const Optimizer& optimizer);
};

}  // namespace lode::internal
