// The command lode-model: looks into a saved function, runs it, quantises it, or exports it.
#include <exception>
#include <iostream>
#include <set>
#include <string>
#include <vector>

#include "lode/data/file.h"
#include "lode/data/npy.h"
#include "lode/graph/function.h"
#include "lode/nn/quantize.h"
#include "lode/ops/cast.h"
#include "lode/serve/onnx.h"

namespace lode {
namespace {

using internal::Require;
using Paths = absl::Span<const std::string>;

constexpr std::string_view kUsage = R"(Works on a model that Function::Save wrote.

  lode-model show MODEL                          its inputs, outputs, weights and ops
  lode-model run MODEL INPUT.npy... OUTPUT.npy...  one sequence; a file for each input, then for
                                                 the first outputs
  lode-model quantize MODEL OUTPUT               the same model in int8, in a smaller file
  lode-model onnx MODEL OUTPUT.onnx
)";

void Check(const absl::Status& status) {
  if (!status.ok()) throw Error(std::string(status.message()));
}

template <class T>
T Checked(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

void Show(const Function& model) {
  for (size_t i = 0; i < model.inputs().size(); ++i)
    std::cout << "input " << i << ": " << model.inputs()[i] << '\n';
  for (size_t i = 0; i < model.outputs().size(); ++i)
    std::cout << "output " << i << ": " << model.outputs()[i] << '\n';
  int64_t weights = 0;
  std::set<Precision> precisions;
  for (const Parameter& parameter : model.parameters().All()) {
    weights += parameter.shape().elements();
    if (parameter.precision() != Precision::kFloat32) precisions.insert(parameter.precision());
  }
  std::cout << "weights: " << weights << '\n';
  for (const Precision precision : precisions) std::cout << "precision: " << precision << '\n';
  for (const auto& [key, value] : model.metadata()) {
    const bool brief = value.size() <= 80 && value.find('\n') == std::string::npos;
    std::cout << "metadata " << key << ": "
              << (brief ? value : internal::Text(value.size(), " bytes")) << '\n';
  }
  std::cout << '\n' << model.Explain();
}

Tensor ReadInput(const std::string& path, const TensorSpec& spec) {
  Require(spec.levels < 2, path, "the model takes nested sequences, which .npy cannot hold");
  Tensor x = Checked(LoadNpy(path));
  // NumPy's floats are float64 unless they are told otherwise.
  if (x.dtype() != DType::kInt64 && spec.dtype != DType::kInt64) x = Cast(x, spec.dtype);
  return spec.levels == 0 || x.rank() == 0 ? x : x.WithLoD(LoD::FromLengths({{x.dim(0)}}));
}

void Run(const Function& model, Paths paths) {
  const size_t count = model.inputs().size();
  Require(paths.size() > count && paths.size() <= count + model.outputs().size(), "run",
          "the model has ", count, " inputs and ", model.outputs().size(), " outputs, but ",
          paths.size(), " files are named after it");
  std::vector<Tensor> inputs(count);
  for (size_t i = 0; i < count; ++i) inputs[i] = ReadInput(paths[i], model.inputs()[i]);
  const std::vector<Tensor> outputs = model.Call(inputs);
  for (size_t i = count; i < paths.size(); ++i) Check(SaveNpy(paths[i], outputs[i - count]));
}

int Main(Paths arguments) {
  const std::string command = arguments.empty() ? "" : arguments[0];
  const auto model = [&] { return Checked(LoadFunction(arguments[1])); };
  if (command == "show" && arguments.size() == 2) {
    Show(model());
  } else if (command == "run" && arguments.size() > 2) {
    Run(model(), arguments.subspan(2));
  } else if (command == "quantize" && arguments.size() == 3) {
    const Function small = model();
    Quantize(small);
    Check(small.Save(arguments[2]));
  } else if (command == "onnx" && arguments.size() == 3) {
    Check(SaveOnnx(model(), arguments[2]));
  } else if (command == "--help" || command == "-h") {
    std::cout << kUsage;
  } else {
    std::cerr << kUsage;
    return 2;
  }
  if (!std::cout.flush()) throw Error("cannot write to standard output");
  return 0;
}

}  // namespace
}  // namespace lode

int main(int argc, char** argv) {
  try {
    lode::EnterLaunchDirectory();
    return lode::Main(std::vector<std::string>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    std::cerr << "lode-model: " << error.what() << '\n';
    return 1;
  }
}
