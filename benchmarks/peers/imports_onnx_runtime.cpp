// ONNX Runtime's side of imports.cc. Its argument is the folder.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <deque>
#include <string>
#include <vector>

#include "benchmarks/imported_models.h"
#include "benchmarks/pushes.h"

namespace {

using lode::benchmarks::Network;

// The frame comes first, then the states, as the result and the next states do among the outputs.
class Runner {
 public:
  Runner(const Ort::Env& env, const std::string& folder, const Network& network)
      : session_(env, (folder + "/" + network.file).c_str(), OneThread()),
        first_input_(session_.GetInputNames()[0]),
        first_output_(session_.GetOutputNames()[0]) {
    AddInput(first_input_, network.shapes.at(first_input_));
    outputs_ = {first_output_.c_str()};
    for (const auto& [state, next] : network.states) {
      AddInput(state, network.shapes.at(state));
      outputs_.push_back(next.c_str());
    }
    for (const auto& [name, value] : network.constants) {
      inputs_.push_back(name.c_str());
      values_.push_back(Ort::Value::CreateTensor<int64_t>(allocator_, nullptr, 0));
      *values_.back().GetTensorMutableData<int64_t>() = static_cast<int64_t>(value);
    }
    frame_size_ = SizeOf(values_[0]);
  }

  float Push(const float* x) {
    std::copy_n(x, frame_size_, values_[0].GetTensorMutableData<float>());
    std::vector<Ort::Value> results =
        session_.Run(Ort::RunOptions(nullptr), inputs_.data(), values_.data(), values_.size(),
                     outputs_.data(), outputs_.size());
    std::move(results.begin() + 1, results.end(), values_.begin() + 1);
    if (result_size_ == 0) result_size_ = SizeOf(results[0]);
    return results[0].GetTensorData<float>()[result_size_ - 1];
  }

 private:
  static Ort::SessionOptions OneThread() {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1).SetInterOpNumThreads(1).SetLogSeverityLevel(
        ORT_LOGGING_LEVEL_ERROR);
    return options;
  }
  static size_t SizeOf(const Ort::Value& x) {
    return x.GetTensorTypeAndShapeInfo().GetElementCount();
  }

  void AddInput(const std::string& name, const std::vector<int64_t>& shape) {
    inputs_.push_back(name.c_str());
    values_.push_back(Ort::Value::CreateTensor<float>(allocator_, shape.data(), shape.size()));
    std::fill_n(values_.back().GetTensorMutableData<float>(), SizeOf(values_.back()), 0.0F);
  }

  Ort::AllocatorWithDefaultOptions allocator_;
  Ort::Session session_;
  const std::string first_input_;
  const std::string first_output_;
  std::vector<const char*> inputs_;
  std::vector<const char*> outputs_;
  std::vector<Ort::Value> values_;
  size_t frame_size_ = 0;
  size_t result_size_ = 0;
};

}  // namespace

int main(int /*argc*/, char** argv) {
  namespace ours = lode::benchmarks;
  const Ort::Env env;
  for (const ours::ImportedModel& model : ours::ImportedModels()) {
    if (!model.networks[0].time.empty()) continue;
    std::deque<Runner> runners;
    for (const Network& network : model.networks) runners.emplace_back(env, argv[1], network);
    ours::TimePushes(model.name, ours::kImportedPushes, 1, ours::kWidestFrame, [&](const float* x) {
      float sum = 0;
      for (Runner& runner : runners) sum += runner.Push(x);
      return sum;
    });
  }
}
