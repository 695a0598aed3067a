// Times streams on one thread. Given a folder, it first writes the deep GRU there for ONNX
// Runtime; see streams.py.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "benchmarks/pushes.h"
#include "lode/lode.h"
#include "lode/serve/onnx/export/builder.h"
#include "lode/train/program.h"

namespace lode::benchmarks {
namespace {

using Layer = std::function<Tensor(const Tensor&)>;

template <class Recurrence>
Layer Small(const Parameters& p, int64_t hidden) {
  return [cell = Recurrence(p / "cell", 1, hidden),
          out = Linear(p / "out", hidden, 1)](const Tensor& x) { return out(cell(x).output); };
}

Layer WaveNet(const Parameters& p) {
  Layer all = Linear(p / "in", 1, 16);
  for (int64_t i = 0; i < 10; ++i) {
    all = [all, conv = Convolution(p / i / "conv", 16, 16, 3, {.causal = true, .dilation = 1 << i}),
           mix = Linear(p / i / "mix", 16, 16)](const Tensor& dry) {
      const Tensor x = all(dry);
      return x + mix(Tanh(conv(x)));
    };
  }
  return [all, out = Linear(p / "out", 16, 1)](const Tensor& x) { return out(all(x)); };
}

Function On(const Parameters& p, const Layer& layer, int64_t width) {
  return Compile(p, layer, Tensor::Zeros({1, width}).WithLoD(LoD::FromLengths({{1}})));
}

// With ONNX's own GRU operator: from x [time, streams, 64] and h0, h1 to y and the next h0, h1.
void WriteOnnx(const Parameters& p, const std::string& path) {
  using namespace internal::onnx_export;
  onnx::ModelProto model;
  model.set_ir_version(8);
  model.add_opset_import()->set_version(17);
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("gru");
  std::set<Name> taken;
  const Builder g(graph, taken);
  const DType floats = DType::kFloat32;
  Declare(*graph.add_input(), "x", floats, {-1, -1, 64});
  Name y = "x";
  for (const std::string layer : {"0", "1"}) {
    const auto reordered = [&](const std::string& name) {
      const std::vector<Tensor> gates = Split(p.Get(name + layer), 3, 0);
      return Unsqueeze(Concat({gates[1], gates[0], gates[2]}, 0), 0);
    };
    Declare(*graph.add_input(), "h" + layer, floats, {1, -1, 128});
    Declare(*graph.add_output(), "next" + layer, floats, {1, -1, 128});
    g.Node("GRU",
           {y, g.Constant(reordered("weight_ih_l")), g.Constant(reordered("weight_hh_l")),
            g.Constant(Concat({reordered("bias_ih_l"), reordered("bias_hh_l")})), "", "h" + layer},
           {"all" + layer, "next" + layer}, {{"hidden_size", 128}, {"linear_before_reset", 1}});
    y = g.Squeeze("all" + layer, 1);
  }
  g.Node("Identity", {y}, {"y"});
  Declare(*graph.add_output(), "y", floats, {-1, -1, 128});
  OrExit(WriteFile(path, model.SerializeAsString()));
}

void TimeStream(const char* name, const Function& model, int64_t pushes, int64_t frames) {
  Stream stream(model, {.max_block = frames});
  const int64_t width = model.inputs()[0].shape[1];
  TimePushes(name, pushes, frames, width, [&](const float* x) {
    stream.Push(absl::MakeConstSpan(x, frames * width));
    return stream.output<float>().back();
  });
}

double Seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The median nanoseconds of the 200 tokens about each of `places`.
void TimeTokens(const char* name, const std::vector<int64_t>& places,
                const std::function<void(const DecodeOptions&)>& decode) {
  std::vector<double> times;
  times.reserve(places.back() + 101);
  decode({.max_length = places.back() + 101, .on_token = [&](int64_t, int64_t) {
            times.push_back(Seconds());
            return true;
          }});
  std::adjacent_difference(times.begin(), times.end(), times.begin());
  for (const int64_t place : places) {
    const auto middle = times.begin() + place + 1;
    std::nth_element(middle - 100, middle, middle + 100);
    std::printf("%s@%jd %9.1f\n", name, static_cast<intmax_t>(place), *middle * 1e9);
  }
}

void TimeGeneration() {
  constexpr int64_t kVocabulary = 65;
  const Parameters p;
  const Embedding embed(p / "embed", kVocabulary, 64);
  const Lstm lstm(p / "lstm", 64, 64);
  const Linear out(p / "out", 64, kVocabulary);
  SetPrecisionByFlag(p);
  const auto cell = [&](Step& step, const Tensor& id) { return out(lstm(step, embed(id))); };
  const auto output = [&](Step& step, const Tensor& id) { step.Output(cell(step, id)); };
  Stream stream({}, output, {.dtype = DType::kInt64});
  TimeTokens("cell-stream", {10'000}, [&](const DecodeOptions& options) {
    for (int64_t i = 0; i < options.max_length && options.on_token(0, 0); ++i)
      stream.Push<int64_t>({i % kVocabulary});
  });
  TimeTokens("cell-greedy", {10'000}, [&](const auto& options) { GreedyDecode(1, cell, options); });

  const Convolution conv(p / "conv", 64, 64, 4, {.causal = true});
  const GatedDeltaNet delta(p / "delta", 64, 2, 16);
  const TransformerEncoderLayer attend(p / "attend", 64, 4,
                                       {.feedforward = 128, .causal = true, .window = 64});
  SetPrecisionByFlag(p);
  const Tensor prompt = Ragged<int64_t>({{1}});
  const Function hybrid = Compile(
      p, [&](const Tensor& ids) { return out(attend(delta(conv(embed(ids))).output)); }, prompt);
  TimeTokens("hybrid", {100, 10'000},
             [&](const auto& options) { Sample(hybrid, prompt, options); });
}

void Run(const std::vector<std::string>& arguments) {
  const ThreadLimit alone(1);
  const Parameters p;
  const std::pair<const char*, Layer> audio[] = {{"lstm3", Small<Lstm>(p / "lstm3", 3)},
                                                 {"lstm16", Small<Lstm>(p / "lstm16", 16)},
                                                 {"lstm32", Small<Lstm>(p / "lstm32", 32)},
                                                 {"gru24", Small<Gru>(p / "gru24", 24)},
                                                 {"wavenet", WaveNet(p / "wavenet")}};
  const Gru gru(p / "gru", 64, 128, {.layers = 2});
  if (!arguments.empty()) WriteOnnx(p / "gru", arguments[0] + "/gru.onnx");

  SetPrecisionByFlag(p);
  for (const auto& [name, layer] : audio) TimeStream(name, On(p, layer, 1), 8000, 64);
  const Function deep = On(p, [&](const Tensor& x) { return gru(x).output; }, 64);
  TimeStream("gru-8", deep, 4000, 8);
  StreamSet set(deep, 100);
  const LoD lod = LoD::FromLengths({std::vector<int64_t>(100, 1)});
  TimePushes("gru-100", 1000, 100, 64, [&](const float* x) {
    const Tensor frames = Tensor::From(absl::MakeConstSpan(x, 6400), {100, 64}).WithLoD(lod);
    return set.Push(frames).data<float>().back();
  });
  TimeGeneration();
}

}  // namespace
}  // namespace lode::benchmarks

int main(int argc, char** argv) {
  return lode::RunProgram(argc, argv, "Times streams; see pushes.h for the columns.",
                          lode::benchmarks::Run);
}
