// A model as a value: traced once, and then called, trained, saved and streamed.
#pragma once

#include <concepts>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "lode/autograd/explanation.h"
#include "lode/data/safetensors.h"
#include "lode/graph/parameters.h"

namespace lode {
namespace internal {
struct Compiled;
}

// What a function takes or gives.
struct TensorSpec {
  DType dtype = DType::kFloat32;
  Shape shape = {};  // -1 for a size that differs from call to call, as that of axis 0 does.
  int levels = 0;    // Of its LoD.
};

// Prints "float32 [*, 12], 1 LoD level".
std::ostream& operator<<(std::ostream& out, const TensorSpec& spec);

// A cheap shared handle to a compiled model, which any number of threads may call at once. A call
// takes any rows and lengths, and gives the bits that the model's own code would. It reads the
// parameters' values at one moment, so it sees all of a `Load` or none. It records on a tape, draws
// fresh dropout, and may be made inside a step function or another `Compile`.
class Function {
 public:
  // Refers to nothing: `defined()` is false and the other members throw.
  Function() = default;
  bool defined() const { return compiled_ != nullptr; }

  // All the results. Throws if an input has another dtype, row shape or depth than its example.
  std::vector<Tensor> Call(absl::Span<const Tensor> inputs) const;
  // The result of a function that has one.
  template <std::convertible_to<Tensor>... Inputs>
  Tensor operator()(const Inputs&... inputs) const {
    return CallForOne({Tensor(inputs)...});
  }

  // Those that it was compiled with, or that its file held.
  const Parameters& parameters() const;
  // The text that its file held; empty if it was not loaded.
  const Metadata& metadata() const;
  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;
  // What they are called in a file, in C and in ONNX: by default "input0", "output0" and so on.
  const std::vector<std::string>& input_names() const;
  const std::vector<std::string>& output_names() const;
  // The same function under other names. Throws unless there is one for each, and all differ.
  Function WithNames(std::vector<std::string> inputs, std::vector<std::string> outputs) const;
  // The ops of a call outside training.
  Explanation Explain() const;

  // Writes the parameters as `Parameters::Save` does, with the graph. `more` is added to
  // `metadata()`. It fails, naming the op, if one has attributes but no `Fields`.
  absl::Status Save(const std::string& path, const Metadata& more = {}) const;

 private:
  friend struct internal::Compiled;
  Tensor CallForOne(absl::Span<const Tensor> inputs) const;

  std::shared_ptr<const internal::Compiled> compiled_;
};

// Reads what `Function::Save` wrote. The file is not trusted: see docs/formats.md for the limits.
absl::StatusOr<Function> LoadFunction(const std::string& path);
// The same for a file's bytes in memory. The result does not refer to them.
absl::StatusOr<Function> ParseFunction(std::string_view bytes);

namespace internal {

using ModelCode = absl::FunctionRef<std::vector<Tensor>(const std::vector<Tensor>&)>;
Function CompileModel(const Parameters& parameters, ModelCode model,
                      const std::vector<Tensor>& examples);

inline std::vector<Tensor> AsResults(Tensor one) { return {std::move(one)}; }
inline std::vector<Tensor> AsResults(std::vector<Tensor> all) { return all; }

}  // namespace internal

// Traces `model`, which takes a tensor for each of `examples` and returns a tensor or a vector of
// them. The examples give each input's dtype, row shape and number of LoD levels.
//
// `model` is given symbols, whose values, lengths and row counts cannot be read. It must be pure,
// may be called a few times, and is not kept.
template <class Model, std::convertible_to<Tensor>... Examples>
Function Compile(const Parameters& parameters, Model&& model, const Examples&... examples) {
  const auto spread = [&]<size_t... kIndex>(const std::vector<Tensor>& inputs,
                                            std::index_sequence<kIndex...>) {
    return internal::AsResults(model(inputs[kIndex]...));
  };
  const auto code = [&](const std::vector<Tensor>& inputs) {
    return spread(inputs, std::index_sequence_for<Examples...>());
  };
  return internal::CompileModel(parameters, code, {Tensor(examples)...});
}

// The same for a `model` that takes its inputs as one vector.
template <class Model>
Function Compile(const Parameters& parameters, Model&& model, const std::vector<Tensor>& examples) {
  const auto code = [&](const std::vector<Tensor>& inputs) {
    return internal::AsResults(model(inputs));
  };
  return internal::CompileModel(parameters, code, examples);
}

}  // namespace lode
