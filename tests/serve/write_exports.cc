// For onnx_runtime.py: fills a folder with NAME.onnx and, for each trial, NAME.TRIAL.input0.npy,
// NAME.TRIAL.output0.npy and so on. Each function is saved and loaded first, as for lode-model.
#include <iostream>

#include "lode/serve/onnx.h"
#include "lode/train/program.h"
#include "tests/serve/exports.h"

namespace lode::testing {
namespace {

void Write(const Export& own, const std::string& stem) {
  OrExit(own.function.Save(stem + ".safetensors"));
  OrExit(SaveOnnx(OrExit(LoadFunction(stem + ".safetensors")), stem + ".onnx"));
  for (size_t trial = 0; trial < own.trials.size(); ++trial) {
    const auto save = [&](const char* kind, const std::vector<Tensor>& tensors) {
      for (size_t i = 0; i < tensors.size(); ++i)
        OrExit(SaveNpy(internal::Text(stem, '.', trial, '.', kind, i, ".npy"), tensors[i]));
    };
    save("output", own.function.Call(own.trials[trial]));
    save("input", own.trials[trial]);
  }
}

void Run(const std::vector<std::string>& arguments) {
  const std::string& folder = arguments.at(0);
  for (const Export& own : ModelExports(300)) Write(own, folder + "/" + own.name);
  for (const Export& own : OpExports()) {
    try {
      Write(own, folder + "/" + own.name);
    } catch (const Error& error) {
      std::cout << own.name << " is left out: " << error.what() << '\n';
    }
  }
}

}  // namespace
}  // namespace lode::testing

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "write_exports FOLDER", lode::testing::Run);
}
