// Times the tagger that onnx_runtime_peer.py writes, without Python's cost for each call. Prints
// the seconds of the best pass.
//
//   tagger MODEL THREADS SECONDS < BATCHES
//
// A batch is its steps and its sentences, their lengths, and their padded words, step by step.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

namespace {

struct Batch {
  std::array<int64_t, 2> shape;
  std::vector<int32_t> lengths;
  std::vector<int64_t> words;
};

std::vector<Batch> ReadBatches() {
  std::vector<Batch> batches;
  for (Batch batch; std::cin >> batch.shape[0] >> batch.shape[1]; batches.push_back(batch)) {
    batch.lengths.resize(batch.shape[1]);
    batch.words.resize(batch.shape[0] * batch.shape[1]);
    for (int32_t& length : batch.lengths) std::cin >> length;
    for (int64_t& word : batch.words) std::cin >> word;
  }
  return batches;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const Ort::Env env;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(std::stoi(argv[2])).SetInterOpNumThreads(1);
  Ort::Session session(env, argv[1], options);

  std::vector<Batch> batches = ReadBatches();
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  std::vector<Ort::Value> values;
  for (auto& [shape, lengths, words] : batches) {
    values.push_back(Ort::Value::CreateTensor(memory, words.data(), words.size(), shape.data(), 2));
    values.push_back(
        Ort::Value::CreateTensor(memory, lengths.data(), lengths.size(), &shape[1], 1));
  }
  const char* inputs[] = {"words", "lengths"};
  const char* output = "tags";
  std::vector<double> passes;
  for (double total = 0; passes.size() < 2 || total < std::stod(argv[3]); total += passes.back()) {
    const auto start = std::chrono::steady_clock::now();
    for (size_t i = 0; i < values.size(); i += 2)
      session.Run(Ort::RunOptions(nullptr), inputs, &values[i], 2, &output, 1);
    passes.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::cout << std::ranges::min(passes) << '\n';
}
