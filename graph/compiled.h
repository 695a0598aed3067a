// A model as `Compile` leaves it.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "lode/graph/function.h"
#include "lode/graph/model.h"

namespace lode::internal {

// What a `Function` is a handle to.
struct Compiled {
  // Throws if `function` is undefined.
  static const Compiled& Of(const Function& function, std::string_view who);
  static Function Handle(std::shared_ptr<const Compiled> compiled);

  Parameters parameters;
  Metadata metadata;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  // Unless it is empty, an op of the user's could be traced only on a batch of these types.
  std::vector<TensorType> example;
  std::optional<ModelRunner> inference;
  std::optional<ModelRunner> training;  // Only if the model asks whether it is being trained.
};

// Throws in the name of `who` unless `input`, which users know as `name`, is as `spec` says.
void RequireFits(const Tensor& input, const TensorSpec& spec, std::string_view name,
                 std::string_view who);

// Traces `code` on symbols that have the types of `examples`, but for their rows and lengths.
std::shared_ptr<Compiled> TraceModel(const Parameters& parameters, ModelCode code,
                                     const std::vector<Tensor>& examples);

}  // namespace lode::internal
