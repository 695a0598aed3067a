// ONNX Runtime's side of streams.cc. Its argument is the folder.
#include <onnxruntime_cxx_api.h>

#include <array>
#include <string>
#include <vector>

#include "benchmarks/pushes.h"

namespace {

void Time(const char* name, Ort::Session& session, int64_t pushes, int64_t frames,
          int64_t streams) {
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto tensor = [&](const float* data, std::array<int64_t, 3> shape) {
    return Ort::Value::CreateTensor(memory, const_cast<float*>(data),
                                    shape[0] * shape[1] * shape[2], shape.data(), shape.size());
  };
  const std::vector<float> zeros(streams * 128);
  const char* inputs[] = {"h0", "h1", "x"};
  const char* outputs[] = {"next0", "next1", "y"};
  std::vector<Ort::Value> values;
  for (int i = 0; i < 3; ++i) values.push_back(tensor(zeros.data(), {1, streams, 128}));
  lode::benchmarks::TimePushes(name, pushes, frames * streams, 64, [&](const float* x) {
    values[2] = tensor(x, {frames, streams, 64});
    values = session.Run(Ort::RunOptions(nullptr), inputs, values.data(), 3, outputs, 3);
    return values[2].GetTensorData<float>()[frames * streams * 128 - 1];
  });
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const Ort::Env env;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).SetInterOpNumThreads(1);
  Ort::Session session(env, (std::string(argv[1]) + "/gru.onnx").c_str(), options);
  Time("gru-8", session, 4000, 8, 1);
  Time("gru-100", session, 1000, 1, 100);
}
