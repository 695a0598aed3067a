// Writing an optimiser's step into its parameters.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "lode/framework/kernel.h"
#include "lode/framework/parameter.h"
#include "lode/ops/simd/update.h"

namespace lode::internal {

// What is kept for one parameter.
struct Slot {
  Parameter parameter;
  double rate_factor = 1;
  std::optional<double> weight_decay = {};
  int64_t steps = 0;
  // Shaped like the parameter, and made for its first step. A built-in rule's mean comes first and
  // its square last.
  std::vector<Tensor> state = {};
};

// One parameter's part in a step.
struct UpdateJob {
  Slot* slot;
  Gradient gradient;
  simd::UpdateRule rule = {};
  // If there are any, they stand in for the rule: the new weight and then the new state, each
  // shaped like the gradient's values.
  std::vector<Tensor> results = {};
};

// Throws in the name of `who` if a gradient is NaN or infinite.
void RequireFiniteGradients(std::string_view who, absl::Span<const UpdateJob> jobs);

// Changes the parameters, but for their pinned rows, and their slots. All have one dtype.
void WriteUpdates(absl::Span<const UpdateJob> jobs);

}  // namespace lode::internal
