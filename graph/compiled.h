// A model as `Compile` leaves it.
#pragma once

#include <memory>
#include <optional>
#include <string>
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

  // Throws unless there is a name for each input and output, and all differ.
  void Rename(std::vector<std::string> of_inputs, std::vector<std::string> of_outputs);

  Parameters parameters;
  Metadata metadata;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  // Unless it is empty, an op of the user's could be traced only on a batch of these types.
  std::vector<TensorType> example;
  std::optional<ModelRunner> inference;
  std::optional<ModelRunner> training;  // Only if the model asks whether it is being trained.
};

// So many names: "input0", "input1" and so on, for the `stem` "input".
std::vector<std::string> NumberedNames(std::string_view stem, size_t count);

// Throws in the name of `who` unless `input`, which users know as `name`, is as `spec` says.
void RequireFits(const Tensor& input, const TensorSpec& spec, std::string_view name,
                 std::string_view who);

// Traces `code` on symbols that have the types of `examples`, but for their rows and lengths.
std::shared_ptr<Compiled> TraceModel(const Parameters& parameters, ModelCode code,
                                     const std::vector<Tensor>& examples);

}  // namespace lode::internal
