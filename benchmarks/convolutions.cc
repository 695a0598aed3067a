#include "benchmarks/convolutions.h"

#include <map>
#include <vector>

namespace lode::benchmarks {
namespace {

Tensor Noise(const std::vector<int64_t>& lengths, int64_t width, uint64_t seed) {
  const LoD lod = LoD::FromLengths({lengths});
  return init::Normal()({lod.rows(), width}, DType::kFloat32, Random(seed)).WithLoD(lod);
}

// Counts the products of `rows` rows by each of the weights of `scope`.
void Count(Workload& workload, const Parameters& scope, int64_t rows) {
  for (const Parameter& parameter : scope.All()) {
    if (parameter.shape().rank() > 1)
      workload.forward_flops += 2 * static_cast<double>(rows * parameter.shape().elements());
  }
}

Workload WaveNet(bool gated) {
  constexpr int64_t kLayers = 10;
  constexpr int64_t kChannels = 16;
  struct Layer {
    Convolution conv;
    Linear mix;
  };
  Workload workload;
  const Parameters& p = workload.parameters;
  const Linear in(p / "in", 1, kChannels);
  const Linear out(p / "out", kChannels, 1);
  std::vector<Layer> layers;
  layers.reserve(kLayers);
  for (int64_t i = 0; i < kLayers; ++i) {
    layers.push_back({Convolution(p / i / "conv", kChannels, (gated ? 2 : 1) * kChannels, 3,
                                  {.causal = true, .dilation = int64_t{1} << i}),
                      Linear(p / i / "mix", kChannels, kChannels)});
  }
  const std::vector<int64_t> lengths(8, 8192);
  const Tensor dry = Noise(lengths, 1, 1);
  workload.tokens = dry.dim(0);
  Count(workload, p, dry.dim(0));
  workload.batches.emplace_back([=, wet = Noise(lengths, 1, 2)] {
    Tensor x = in(dry);
    for (const Layer& layer : layers) {
      const std::vector<Tensor> parts = Split(layer.conv(x), gated ? 2 : 1);
      x = x + layer.mix(gated ? Tanh(parts[0]) * Sigmoid(parts[1]) : Tanh(parts[0]));
    }
    return Mean(MseLoss(out(x), wet));
  });
  return workload;
}

Workload Recogniser() {
  constexpr int64_t kBands = 40;
  constexpr int64_t kWidth = 192;
  constexpr int64_t kWords = 99;
  const auto block = [](const Parameters& p, int64_t inputs, int64_t size, int64_t stride) {
    return [conv = Convolution(p / "conv", inputs, kWidth, size,
                               {.stride = stride, .padding = size / 2}),
            norm = BatchNormalization(p / "norm", kWidth)](const Tensor& x) {
      return Dropout(Relu(norm(conv(x))), 0.1);
    };
  };
  Workload workload = {.most_norm = 2};
  const Parameters first = workload.parameters / "first";
  const Parameters p = workload.parameters / "rest";
  std::vector<std::function<Tensor(const Tensor&)>> layers = {block(first, kBands, 5, 2),
                                                              block(p / "second", kWidth, 5, 2)};
  layers.reserve(6);
  for (int64_t i = 0; i < 4; ++i) {
    layers.emplace_back(
        [spread = Convolution(p / i / "spread", kWidth, kWidth, 9, {.groups = kWidth}),
         mix = block(p / i, kWidth, 1, 1)](const Tensor& x) { return x + mix(spread(x)); });
  }
  const Gru gru(p / "gru", kWidth, kWidth);
  const Linear out(p / "out", kWidth, kWords + 1);
  for (int64_t b = 0; b < 8; ++b) {
    std::vector<int64_t> lengths(16);
    std::vector<std::vector<int64_t>> texts(lengths.size());
    for (int64_t i = 0; i < std::ssize(lengths); ++i) {
      lengths[i] = (100 + 50 * b) * (32 + i) / 40;
      texts[i].resize(lengths[i] / 40);
      for (int64_t k = 0; k < std::ssize(texts[i]); ++k) texts[i][k] = 1 + (i + 7 * k) % kWords;
      workload.tokens += lengths[i];
      Count(workload, first, (lengths[i] + 1) / 2);
      Count(workload, p, (lengths[i] + 3) / 4);
    }
    workload.batches.emplace_back(
        [=, frames = Noise(lengths, kBands, b), words = Ragged<int64_t>(texts)] {
          Tensor x = frames;
          for (const auto& layer : layers) x = layer(x);
          return Mean(CtcLoss(out(x + gru(x).output), words));
        });
  }
  return workload;
}

// Its input takes a gradient, as that of a layer in a stack does.
Workload Depthwise() {
  constexpr int64_t kChannels = 256;
  Workload workload = {.updates = false};
  const Convolution conv(workload.parameters, kChannels, kChannels, 31, {.groups = kChannels});
  const Tensor x = Noise(std::vector<int64_t>(16, 256), kChannels, 1);
  workload.tokens = x.dim(0);
  Count(workload, workload.parameters, x.dim(0));
  workload.batches.emplace_back([=, held = Parameter("input", x)] {
    const Tensor y = conv(held.value().WithLoD(x.lod()));
    return Mean(y * y);
  });
  return workload;
}

const std::map<std::string, Workload (*)()> kModels = {
    {"wavenet", [] { return WaveNet(false); }},
    {"wavenet-gated", [] { return WaveNet(true); }},
    {"recogniser", Recogniser},
    {"depthwise", Depthwise}};

}  // namespace

bool Convolves(const std::string& name) { return kModels.contains(name); }

Workload MakeConvolutions(const std::string& name) { return kModels.at(name)(); }

}  // namespace lode::benchmarks
