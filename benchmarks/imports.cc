// Imports public ONNX models, and times their streams on one thread, a frame at a time.
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "benchmarks/imported_models.h"
#include "benchmarks/pushes.h"
#include "lode/lode.h"
#include "lode/serve/onnx.h"
#include "lode/train/program.h"

ABSL_FLAG(bool, profile, false, "Print each model's time by op to standard error.");

namespace lode::benchmarks {
namespace {

void Time(const ImportedModel& model, const std::string& folder) {
  std::vector<Stream> streams;
  std::vector<int64_t> sizes;
  for (const auto& [file, shapes, states, constants, time] : model.networks) {
    const OnnxOptions options = {{shapes.begin(), shapes.end()}, states, constants, time};
    const Function function = OrExit(LoadOnnx(folder + "/" + file, options));
    SetPrecisionByFlag(function.parameters());
    streams.emplace_back(function, StreamOptions{.max_block = 1});
    sizes.push_back(function.inputs()[0].shape.cols());
  }
  std::optional<Profile> profile;
  if (absl::GetFlag(FLAGS_profile)) profile.emplace();
  TimePushes(model.name, kImportedPushes, 1, kWidestFrame, [&](const float* x) {
    float sum = 0;
    for (size_t i = 0; i < streams.size(); ++i) {
      streams[i].Push(absl::MakeConstSpan(x, sizes[i]));
      sum += streams[i].output<float>().back();
    }
    return sum;
  });
  if (profile) std::cerr << *profile;
}

void Run(const std::vector<std::string>& arguments) {
  internal::Require(arguments.size() == 1, "imports", "name the folder that has the ONNX files");
  const ThreadLimit alone(1);
  for (const ImportedModel& model : ImportedModels()) Time(model, arguments[0]);
}

}  // namespace
}  // namespace lode::benchmarks

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "imports FOLDER; see pushes.h for the columns.",
                          lode::benchmarks::Run);
}
