// A model's parameters, by name.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "lode/data/safetensors.h"
#include "lode/framework/parameter.h"
#include "lode/framework/random.h"

namespace lode {

// Makes a float tensor of the given shape and dtype, as a pure function of the random numbers.
using Initializer = std::function<Tensor(const Shape&, DType, Random)>;

// How parameters start.
struct ParametersOptions {
  uint64_t seed = 0;  // A parameter's initial value depends only on this and on its full name.
  DType dtype = DType::kFloat32;
};

// Which tensors `Parameters::Load` takes.
struct LoadOptions {
  // Takes only the names under this scope, "encoder" or "encoder.", and drops it from them.
  std::string prefix = {};
  // If false, a parameter with no tensor keeps its value and a tensor with no parameter is ignored.
  // A wrong shape is still an error, and so is a file in which nothing matches.
  bool strict = true;
};

// A shared handle to a set of parameters, or to a named scope of one. Copies and scopes all see the
// same set. The names that members take, save and load are relative to the scope. Every member is
// safe on any thread.
class Parameters {
 public:
  // A new, empty set.
  Parameters() : Parameters(ParametersOptions{}) {}
  explicit Parameters(const ParametersOptions& options);

  // A scope inside this one: `(p / "lstm").Add("bias", ...)` declares "lstm.bias".
  Parameters operator/(std::string_view name) const;
  // A scope named by a number, as in PyTorch's `ModuleList`: `p / "layers" / 0`.
  template <std::integral Index>
  Parameters operator/(Index index) const {
    return *this / std::to_string(index);
  }

  // The scope's full name; empty for the whole set.
  const std::string& scope() const { return scope_; }
  // The whole set that this is a scope of.
  Parameters root() const;
  // The dtype of every parameter in the set.
  DType dtype() const;

  // Declares a parameter. Throws if the name is taken.
  Parameter Add(std::string_view name, const Shape& shape, const Initializer& initializer) const;
  // The same with these float values, converted to the set's dtype.
  Parameter Add(std::string_view name, const Tensor& values) const;
  // Declares a figure that the model keeps by `Assign`, such as a running mean. It is saved and
  // loaded with the rest, and no optimiser touches it. An int64 one stays int64.
  Parameter AddStatistic(std::string_view name, const Tensor& values) const;

  // The parameter of this name. Throws if there is none.
  Parameter Get(std::string_view name) const;
  // Those in this scope, in the order of their declaration.
  std::vector<Parameter> All() const;

  // Freezes or thaws all that the scope now holds. Throws if that is nothing.
  void SetFrozen(bool frozen) const;

  // Sets the precision of all that the scope now holds, statistics aside; see `Parameter`. Throws
  // if that is nothing.
  void SetPrecision(Precision precision) const;

  // Snapshots of the values at one moment, by name.
  TensorMap ToTensors() const;
  // Writes them with `SaveTensors`.
  absl::Status Save(const std::string& path, const Metadata& metadata = {}) const;

  // Assigns values by name, all at one moment, converting between float32 and float64. If it fails
  // nothing has changed, and the message lists what is missing, unexpected or misshapen. To get at
  // a file's metadata too, pass the result of `LoadTensors`.
  //
  // A tied weight may be there twice: a tensor that is a copy of one that is loaded is not
  // unexpected. It may also be left out, if the metadata gives the name of its twin.
  absl::Status Load(const TensorMap& tensors, const LoadOptions& options = {}) const;
  // The same from a safetensors file, or from an index of shards.
  absl::Status Load(const std::string& path, const LoadOptions& options = {}) const;
  // The same from such a file's bytes.
  absl::Status LoadFromMemory(std::string_view bytes, const LoadOptions& options = {}) const;

 private:
  struct Set;

  std::string FullName(std::string_view who, std::string_view name) const;
  Parameter Declare(Parameter parameter) const;
  std::string RelativeName(const Parameter& parameter) const;
  absl::Status Assign(std::string_view source, const TensorMap& tensors,
                      const LoadOptions& options) const;

  std::shared_ptr<Set> set_;
  std::string scope_;
};

}  // namespace lode
