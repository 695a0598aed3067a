// ONNX Runtime's side of sentence.cc, which writes the model.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <vector>

int main(int /*argc*/, char** argv) {
  const Ort::Env env;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).SetInterOpNumThreads(1);
  Ort::Session session(env, argv[1], options);

  const int64_t words = 20;
  std::vector<int64_t> ids(words);
  for (int64_t i = 0; i < words; ++i) ids[i] = i * 997;
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const char* input = "words";
  const char* output = "tags";
  std::vector<double> times(5000);
  std::vector<Ort::Value> tags;
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    const Ort::Value x = Ort::Value::CreateTensor(memory, ids.data(), words, &words, 1);
    tags = session.Run(Ort::RunOptions(nullptr), &input, &x, 1, &output, 1);
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  std::cout << times[times.size() / 2];
  for (int64_t i = 0; i < words; ++i) std::cout << ' ' << tags[0].GetTensorData<int64_t>()[i];
  std::cout << '\n';
}
