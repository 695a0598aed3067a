// The manual's optimiser.
#pragma once

#include "lode/lode.h"

namespace lode::testing {

inline Optimizer Lion(const Parameters& parameters, double keep = 0.99) {
  const CustomOptimizerOptions options = {.name = "Lion",
                                          .learning_rate = 0.1,
                                          .weight_decay = 0.5,
                                          .state_tensors = 1,
                                          .settings = {{"keep", std::to_string(keep)}}};
  return CustomOptimizer(parameters, options, [keep](ParameterUpdate& u) {
    const Tensor mixed = 0.9 * u.state[0] + 0.1 * u.gradient;
    const Tensor sign = Cast(Greater(mixed, 0) - Less(mixed, 0), mixed.dtype());
    u.weight = u.weight - u.learning_rate * (sign + u.weight_decay * u.weight);
    u.state[0] = keep * u.state[0] + (1 - keep) * u.gradient;
  });
}

}  // namespace lode::testing
