#include "benchmarks/convolutions.h"

#include <map>
#include <vector>

namespace lode::benchmarks {
namespace {

Workload WaveNet(const Settings& settings, bool gated) {
  constexpr int64_t kLayers = 10;
  constexpr int64_t kChannels = 16;
  struct Layer {
    Convolution conv;
    Linear mix;
  };
  Workload workload = {.trains = !settings.infer};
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
  const Tensor samples = Noise(std::vector<int64_t>(8, 8192), 1, 1);
  AddRegression(workload, settings, samples, 1, [=](const Tensor& dry) {
    Tensor x = in(dry);
    for (const Layer& layer : layers) {
      const std::vector<Tensor> parts = Split(layer.conv(x), gated ? 2 : 1);
      x = x + layer.mix(gated ? Tanh(parts[0]) * Sigmoid(parts[1]) : Tanh(parts[0]));
    }
    return out(x);
  });
  return workload;
}

Workload Recogniser(const Settings& settings) {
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
  Workload workload = {.trains = !settings.infer, .most_norm = 2};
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
  std::vector<Tensors> batches(8);
  for (int64_t b = 0; b < std::ssize(batches); ++b) {
    std::vector<int64_t> lengths(16);
    std::vector<std::vector<int64_t>> texts(lengths.size());
    for (int64_t i = 0; i < std::ssize(lengths); ++i) {
      lengths[i] = (100 + 50 * b) * (32 + i) / 40;
      texts[i].resize(lengths[i] / 40);
      for (int64_t k = 0; k < std::ssize(texts[i]); ++k) texts[i][k] = 1 + (i + 7 * k) % kWords;
      workload.tokens += lengths[i];
      CountWeights(workload, first, (lengths[i] + 1) / 2);
      CountWeights(workload, p, (lengths[i] + 3) / 4);
    }
    batches[b] = {Noise(lengths, kBands, b), Ragged<int64_t>(texts)};
  }
  AddBatches(workload, settings, batches, [=, trains = workload.trains](const Tensors& in) {
    Tensor x = in[0];
    for (const auto& layer : layers) x = layer(x);
    const Tensor scores = out(x + gru(x).output);
    return trains ? Mean(CtcLoss(scores, in[1])) : scores;
  });
  return workload;
}

// Reads lines of handwriting, which are pictures of one height.
Workload Crnn(const Settings& settings) {
  constexpr int64_t kPictures = 16;
  constexpr int64_t kWidth = 88;
  constexpr int64_t kHeight = 32;
  constexpr int64_t kClasses = 11;
  const auto stage = [](const Parameters& p, int64_t inputs, int64_t outputs) {
    return [conv = Convolution2d(p / "conv", inputs, outputs, 3, {.padding = 1, .bias = false}),
            norm = BatchNormalization(p / "norm", outputs)](const Tensor& x) {
      return MaxPool2d(Relu(norm(conv(x))), 2);
    };
  };
  Workload workload = {.trains = !settings.infer,
                       .adamw = AdamWOptions{.learning_rate = 1e-4},
                       .tokens = kPictures * kWidth};
  const Parameters& p = workload.parameters;
  const auto first = stage(p / "first", 1, 32);
  const auto second = stage(p / "second", 32, 64);
  const Lstm lstm(p / "rest" / "lstm", 512, 64, {.bidirectional = true});
  const Linear out(p / "rest" / "out", 128, kClasses);
  CountWeights(workload, p / "first", workload.tokens * kHeight);
  CountWeights(workload, p / "second", workload.tokens * kHeight / 4);
  CountWeights(workload, p / "rest", workload.tokens / 4);
  std::vector<std::vector<int64_t>> texts(kPictures);
  for (int64_t i = 0; i < kPictures; ++i) texts[i] = {1 + i % 10, 1 + 3 * i % 10, 1 + 7 * i % 10};
  const Tensor pictures = Unsqueeze(Noise(std::vector<int64_t>(kPictures, kWidth), kHeight, 1), 2);
  AddBatches(workload, settings, {{pictures, Ragged<int64_t>(texts)}},
             [=, trains = workload.trains](const Tensors& in) {
               const Tensor scores = out(lstm(Reshape(second(first(in[0])), {-1, 512})).output);
               return trains ? Mean(CtcLoss(scores, in[1])) : scores;
             });
  return workload;
}

// Its input takes a gradient, as that of a layer in a stack does.
Workload Depthwise(const Settings& settings) {
  constexpr int64_t kChannels = 256;
  Workload workload = {.trains = !settings.infer, .updates = false};
  const Convolution conv(workload.parameters, kChannels, kChannels, 31, {.groups = kChannels});
  const Tensor x = Noise(std::vector<int64_t>(16, 256), kChannels, 1);
  workload.tokens = x.dim(0);
  CountWeights(workload, workload.parameters, x.dim(0));
  const Model model =
      Prepared(workload, settings, {x}, [=, trains = workload.trains](const Tensors& in) {
        const Tensor y = conv(in[0]);
        return trains ? Mean(y * y) : y;
      });
  workload.batches.emplace_back(
      [=, held = Parameter("input", x)] { return model({held.value().WithLoD(x.lod())}); });
  return workload;
}

const std::map<std::string, Workload (*)(const Settings&)> kModels = {
    {"wavenet", [](const Settings& settings) { return WaveNet(settings, false); }},
    {"wavenet-gated", [](const Settings& settings) { return WaveNet(settings, true); }},
    {"recogniser", Recogniser},
    {"crnn", Crnn},
    {"depthwise", Depthwise}};

}  // namespace

bool Convolves(const std::string& name) { return kModels.contains(name); }

Workload MakeConvolutions(const std::string& name, const Settings& settings) {
  return kModels.at(name)(settings);
}

}  // namespace lode::benchmarks
