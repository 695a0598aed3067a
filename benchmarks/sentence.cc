// Times a compiled BiLSTM tagger on one sentence of 20 words, on one thread. With a path, it first
// writes the same model there with ONNX's own LSTM operator, for peers/sentence_onnx_runtime.cpp.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <set>
#include <string>
#include <vector>

#include "lode/lode.h"
#include "lode/serve/onnx/builder.h"
#include "lode/train/program.h"

namespace lode {
namespace {

constexpr int64_t kWords = 20;
constexpr int64_t kWidth = 128;

void WriteOnnx(const Parameters& p, const std::string& path) {
  using namespace internal::onnx_export;
  onnx::ModelProto model;
  model.set_ir_version(8);
  model.add_opset_import()->set_version(17);
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("tagger");
  Declare(*graph.add_input(), "words", ElementType(DType::kInt64), {-1});
  Declare(*graph.add_output(), "tags", ElementType(DType::kInt64), {-1});
  std::set<Name> taken;
  const Builder g(graph, taken);
  // Both directions' weights, with the gates in ONNX's order.
  const auto both = [&](const std::string& name) {
    const auto reordered = [&](const char* suffix) {
      const std::vector<Tensor> gates = Split(p.Get("lstm." + name + suffix), 4, 0);
      return Concat({gates[0], gates[3], gates[1], gates[2]}, 0);
    };
    return Stack({reordered("_l0"), reordered("_l0_reverse")}, 0);
  };
  const Name x = g.Unsqueeze(g("Gather", {g.Constant(p.Get("words.weight")), "words"}), 1);
  const Name y = g("LSTM",
                   {x, g.Constant(both("weight_ih")), g.Constant(both("weight_hh")),
                    g.Constant(Concat({both("bias_ih"), both("bias_hh")}))},
                   {{"direction", "bidirectional"}, {"hidden_size", kWidth}});
  const Name scores = g("Gemm",
                        {g.Reshape(y, {-1, 2 * kWidth}), g.Constant(p.Get("out.weight")),
                         g.Constant(p.Get("out.bias"))},
                        {{"transB", 1}});
  g.Node("ArgMax", {scores}, {"tags"}, {{"axis", 1}, {"keepdims", 0}});
  OrExit(WriteFile(path, model.SerializeAsString()));
}

void Run(const std::vector<std::string>& arguments) {
  const ThreadLimit alone(1);
  const Parameters p;
  const Embedding embed(p / "words", 20'000, kWidth);
  const Lstm lstm(p / "lstm", kWidth, kWidth, {.bidirectional = true});
  const Linear out(p / "out", 2 * kWidth, 17);
  if (!arguments.empty()) WriteOnnx(p, arguments[0]);

  std::vector<int64_t> ids(kWords);
  for (int64_t i = 0; i < kWords; ++i) ids[i] = i * 997;
  const auto model = [&](const Tensor& words) { return Argmax(out(lstm(embed(words)).output)); };
  const Function tag = Compile(p, model, Ragged<int64_t>({ids}));
  std::vector<double> times(5000);
  Tensor tags;
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    tags = tag(Ragged<int64_t>({ids}));
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  std::cout << times[times.size() / 2];
  for (const int64_t id : tags.data<int64_t>()) std::cout << ' ' << id;
  std::cout << '\n';
}

}  // namespace
}  // namespace lode

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "Prints the median microseconds, and the tags.", lode::Run);
}
