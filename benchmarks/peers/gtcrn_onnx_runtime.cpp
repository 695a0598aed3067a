// ONNX Runtime's side of gtcrn.cc. Its argument is the streaming model of GTCRN's authors.
#include <onnxruntime_cxx_api.h>

#include <functional>
#include <numeric>
#include <vector>

#include "benchmarks/pushes.h"

int main(int /*argc*/, char** argv) {
  const Ort::Env env;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).SetInterOpNumThreads(1);
  Ort::Session session(env, argv[1], options);
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  std::vector<std::vector<int64_t>> shapes;
  for (size_t i = 0; i < 4; ++i)
    shapes.push_back(session.GetInputTypeInfo(i).GetTensorTypeAndShapeInfo().GetShape());
  const auto input = [&](size_t i, const float* data) {
    const std::vector<int64_t>& shape = shapes[i];
    const int64_t size = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
    return Ort::Value::CreateTensor(memory, const_cast<float*>(data), size, shape.data(),
                                    shape.size());
  };
  constexpr int64_t kFrame = int64_t{257} * 2;
  const std::vector<float> zeros(1 << 16);
  const char* inputs[] = {"mix", "conv_cache", "tra_cache", "inter_cache"};
  const char* outputs[] = {"enh", "conv_cache_out", "tra_cache_out", "inter_cache_out"};
  std::vector<Ort::Value> values;
  for (size_t i = 0; i < 4; ++i) values.push_back(input(i, zeros.data()));
  lode::benchmarks::TimePushes("gtcrn", 5000, 1, kFrame, [&](const float* x) {
    values[0] = input(0, x);
    values = session.Run(Ort::RunOptions(nullptr), inputs, values.data(), 4, outputs, 4);
    return values[0].GetTensorData<float>()[kFrame - 1];
  });
}
