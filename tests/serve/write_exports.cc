// For onnx_runtime.py: fills a folder with NAME.onnx and, for each trial, NAME.TRIAL.input0.npy,
// NAME.TRIAL.output0.npy and so on. Each function is saved and loaded first, as for lode-model.
#include <iostream>

#include "lode/serve/onnx.h"
#include "lode/train/program.h"
#include "tests/serve/exports.h"
#include "tests/serve/onnx_graphs.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

void Write(const Export& own, const std::string& stem, bool stream = false) {
  OrExit(own.function.Save(stem + ".safetensors"));
  OrExit(SaveOnnx(OrExit(LoadFunction(stem + ".safetensors")), stem + ".onnx", {.stream = stream}));
  for (size_t trial = 0; trial < own.trials.size(); ++trial) {
    const auto save = [&](const char* kind, const std::vector<Tensor>& tensors) {
      for (size_t i = 0; i < tensors.size(); ++i)
        OrExit(SaveNpy(internal::Text(stem, '.', trial, '.', kind, i, ".npy"), tensors[i]));
    };
    const std::vector<Tensor>& inputs = own.trials[trial];
    save("output", stream ? StreamedRows(own.function, inputs) : own.function.Call(inputs));
    save("input", inputs);
  }
}

// A model that was imported from such a file must still give its values.
void ImportAgain(const Export& own, const std::string& stem) {
  const onnx::ModelProto model = ModelIn(stem + "-stream.onnx");
  const Function again = Imported(model, OptionsForExport(model, own.function));
  const std::vector<Tensor>& inputs = own.trials.back();
  const std::vector<Tensor> expected = StreamedRows(own.function, inputs);
  const std::vector<Tensor> actual = again.Call(inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    const ::testing::AssertionResult near = Near(actual[i], expected[i], 1e-4);
    internal::Require(static_cast<bool>(near), own.name, near.message());
  }
}

void Run(const std::vector<std::string>& arguments) {
  const std::string folder = arguments.at(0) + "/";
  for (const Export& own : ModelExports(300)) Write(own, folder + own.name);
  for (const Export& own : EdgeExports()) Write(own, folder + own.name);
  for (const Export& own : StreamExports(150, 60)) {
    Write(own, folder + own.name + "-stream", /*stream=*/true);
    ImportAgain(own, folder + own.name);
    if (own.name.starts_with("random")) Write(own, folder + own.name);
  }
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (const Export& own : OpExports(dtype)) {
      try {
        Write(own, internal::Text(folder, own.name, '-', dtype));
      } catch (const Error& error) {
        std::cout << own.name << " is left out: " << error.what() << '\n';
      }
    }
  }
}

}  // namespace
}  // namespace lode::testing

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "write_exports FOLDER", lode::testing::Run);
}
