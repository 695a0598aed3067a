// The parameters that a run changes besides by its optimiser's steps.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lode/graph/parameters.h"

namespace lode::internal {

// The statistics of the whole set that lie outside `scope`.
std::vector<Parameter> OuterStatistics(const Parameters& scope);

// They are the running figures of a `BatchNormalization`, inside the optimiser's scope or outside,
// and whatever else outside it the loss or the score assigns to.
class SideEffects {
 public:
  // `others` are further sets in which to look for them.
  SideEffects(const Parameters& trained, const std::vector<Parameters>& others);

  // Calls `work`, and takes note of what it assigns to. The statistics of sets that this was not
  // given count only if it is `training`: a score may well load a scratch copy of the model.
  void Watch(bool training, absl::FunctionRef<void()> work);

  // Their values, and back. `Restore` throws `FileError`, and then has changed nothing.
  TensorMap ToTensors() const;
  void Restore(const TensorMap& values);

 private:
  Parameters trained_;
  const std::vector<Parameters>& others_;
  std::map<std::string, Parameter> changed_;
};

}  // namespace lode::internal
