#include "tests/rnn/random_models.h"

#include <array>

#include "tests/testing.h"

namespace lode::testing {
namespace {

// Gives `layer` each row as 4 cells of 2 channels.
Layer OnPicture(const Layer& layer) {
  return [layer](const Tensor& x) { return Reshape(layer(Reshape(x, {-1, 4, 2})), {-1, kWidth}); };
}

PadMode RandomMode(Draws& draw) { return static_cast<PadMode>(draw(3)); }

// One of those that audio models have. It keeps the width and the lengths.
Layer RandomAudioLayer(const Parameters& p, Draws& draw) {
  const int64_t size = 1 + draw(4);
  const int64_t step = 1 + draw(3);
  switch (draw(9)) {
    case 0:
      return OnPicture([down = Convolution2d(p / "down", 2, 6, {size, 3},
                                             {true, {1, 2}, {step, 1}, 1 + draw(2), {0, 1}}),
                        norm = BatchNormalization(p / "norm", 6),
                        up = TransposedConvolution2d(p / "up", 6, 2, {3, 2},
                                                     {{1, 2}, {step, 1}, 1 + draw(2), {step, 0}})](
                           const Tensor& x) {
        // In training it would mix the sequences of a batch.
        return up(Tanh(IsTraining() ? down(x) : norm(down(x))));
      });
    case 1:
      return OnPicture([=](const Tensor& x) {
        const Tensor most = MaxPool2d(x, {size, 3}, {true, 1, {step, 1}, {0, 1}});
        return most -
               MeanPool2d(Pad(x, 1, 0, {.mode = PadMode::kReflect}), {3, 2}, {false, 1, 1, {1, 0}});
      });
    case 2:
      return [=](const Tensor& x) {
        return MaxPool1d(x, 3, {.stride = 1, .padding = 1}) * MeanPool1d(x, size, {true, 1, step});
      };
    case 3: {
      const int64_t before = draw(size);
      return [=, mode = RandomMode(draw),
              conv = Convolution(p, kWidth, kWidth, size, {.padding = 0})](const Tensor& x) {
        return conv(SequenceExtend(x, before, size - 1 - before, {mode, 0.5}));
      };
    }
    case 4:
      return OnPicture([gru = Gru(p / "gru", 2, size, {.bidirectional = true}),
                        conv = Convolution(p / "conv", 2 * size, 2, step)](const Tensor& x) {
        return WithinRows(x, [&](const Tensor& bands) { return conv(gru(bands).output); });
      });
    case 5:
      return OnPicture(size > 2 ? OutputOf(Lstm(p, 2, 2, {.layers = step}))
                                : OutputOf(Gru(p, 2, 2)));
    case 6: {
      const int64_t hop = std::array{2, 4, 8}[step - 1];
      const SpectrumOptions frames = {.size = hop * (1 + size), .hop = hop, .pad = true};
      return [frames, mask = Gru(p, 2, 2)](const Tensor& x) {
        const Tensor z = Spectrum(SequenceReshape(x, 1), frames);
        return SequenceReshape(InverseSpectrum(z * mask(z).output, frames), kWidth);
      };
    }
    case 7:
      return [up = TransposedConvolution(p / "up", kWidth, 4, step + 2 * size,
                                         {step, 1, 1 + draw(2), size}),
              down = Convolution(p / "down", 4, kWidth, size, {.stride = step})](const Tensor& x) {
        return down(Tanh(up(x)));
      };
    default:
      return [widen = Linear(p / "widen", kWidth, 12), gru = Gru(p / "gru", size, size),
              narrow = Linear(p / "narrow", 12, kWidth), size](const Tensor& x) {
        return narrow(SequenceReshape(gru(SequenceReshape(widen(x), size)).output, 12));
      };
  }
}

// It changes the lengths, at most threefold and by a few rows.
Layer RandomResampling(const Parameters& p, Draws& draw) {
  const int64_t size = 1 + draw(5);
  const int64_t step = 1 + draw(3);
  switch (draw(6)) {
    case 0:
      return TransposedConvolution(p, kWidth, kWidth, size,
                                   {step, 1 + draw(2), 1 << draw(4), draw(4), draw(step)});
    case 1:
      return [options = PoolingOptions<int64_t>{.stride = step, .padding = draw(size / 2 + 1)},
              size](const Tensor& x) { return MaxPool1d(x, size, options); };
    case 2:
      return [before = draw(7) - 2, after = draw(7) - 2, mode = RandomMode(draw)](const Tensor& x) {
        return SequenceExtend(x, before, after, {mode, 1});
      };
    case 3:
      return [widen = Linear(p, kWidth, step * kWidth)](const Tensor& x) {
        return SequenceReshape(widen(x), kWidth);
      };
    case 4:
      return
          [up = TransposedConvolution(p, kWidth, kWidth, size, {.stride = step}), before = -draw(3),
           after = -draw(5)](const Tensor& x) { return SequenceExtend(up(x), before, after); };
    default:
      return [=, taper = p.Add("taper", {6}, init::Uniform(0.5, 1)), pad = draw(2) == 0,
              widen = Linear(p / "widen", 1, kWidth)](const Tensor& x) {
        const SpectrumOptions frames = {.size = 6, .hop = step, .taper = taper, .pad = pad};
        return widen(Unsqueeze(InverseSpectrum(Reshape(x, {-1, 4, 2}), frames), 1));
      };
  }
}

// It keeps the width and the lengths.
Layer RandomLayer(const Parameters& p, Draws& draw) {
  if (draw(3) == 0) return RandomAudioLayer(p / "audio", draw);
  const int64_t size = 1 + draw(4);
  switch (draw(15)) {
    case 0:
      return OutputOf(Lstm(p, kWidth, kWidth, {.layers = 1 + draw(2)}));
    case 1: {
      const int64_t hidden = 1 + draw(40);
      return [gru = Gru(p / "gru", kWidth, hidden), out = Linear(p / "out", hidden, kWidth)](
                 const Tensor& x) { return out(gru(x).output); };
    }
    case 2:
      return Convolution(p, kWidth, kWidth, size, {.causal = true, .dilation = 1 + draw(9)});
    case 3:
      return Convolution(p, kWidth, kWidth, size, {.start = draw(9) - 6, .groups = 1 << draw(4)});
    case 4:
      return TransformerEncoderLayer(p, kWidth, 2,
                                     {.feedforward = 12, .causal = true, .window = 1 + draw(9)});
    case 5:
      return [qkv = Linear(p, kWidth, 2 * kWidth)](const Tensor& x) {
        const std::vector<Tensor> part = Split(qkv(x), {8, 4, 4});
        return Attention(part[0], part[1], part[2], {.heads = 2, .causal = true, .kv_heads = 1});
      };
    case 6:
      return OutputOf(Mamba(p, kWidth));
    case 7:
      return OutputOf(GatedDeltaNet(p, kWidth, 1, 16));
    case 8:
      return [](const Tensor& x) {
        return SequenceCumulativeSum(x) / Unsqueeze(Cast(SequencePositions(x) + 1, x.dtype()), 1);
      };
    case 9:
      return [gates = Convolution(p, kWidth, 2 * kWidth, size)](const Tensor& x) {
        const std::vector<Tensor> half = Split(gates(x), 2);
        return Tanh(half[0]) * Sigmoid(half[1]);
      };
    case 10:
      return [size](const Tensor& x) { return Max(SequenceWindows(LayerNorm(x), size), 2); };
    case 11: {
      const std::optional<int64_t> window = size > 2 ? std::optional(1 + draw(9)) : std::nullopt;
      return [window, ahead = draw(4), slopes = p.Add("slopes", {2}, init::Uniform(0, 1)),
              table = p.Add("table", {2, 2 * size - 1}, init::Normal())](const Tensor& x) {
        return Attention(x, Sin(x), x, {2, true, {}, 0, window, {}, ahead, slopes, table});
      };
    }
    case 12:
      return [size](const Tensor& x) { return Rotary(x, {.heads = 2, .interleaved = size > 2}); };
    case 13:
      return [gate = Linear(p / "gate", kWidth, 40),
              experts = p.Add("experts", {40, kWidth, kWidth}, init::Uniform(-0.3, 0.3))](
                 const Tensor& x) {
        const TopKResult chosen = TopK(gate(x), 2);
        return Sum(RoutedAffine(x, experts, chosen.indices) * Unsqueeze(Softmax(chosen.values), 2),
                   1);
      };
    default:
      return [start = p.Add("start", {1, kWidth}, init::Uniform(-1, 1)),
              mix = Linear(p / "mix", 2 * kWidth, kWidth)](const Tensor& x) {
        return DynamicRnn(
                   x.lod(),
                   [&](Step& step) {
                     const StepMemory h = step.Memory(start.value());
                     const Tensor own = step.Input(x);
                     h.Update(Silu(mix(Concat({own, h.previous()}))) / 2 - 0.1 * h.previous());
                     step.Output(Softmax(h.previous()) - own);
                   })
            .outputs[0];
      };
  }
}

}  // namespace

Tensor Frames(const std::vector<int64_t>& lengths, uint64_t seed, DType dtype) {
  const LoD lod = LoD::FromLengths({lengths});
  return RandomTensor({lod.rows(), kWidth}, seed, dtype).WithLoD(lod);
}

Layer RandomLayers(const Parameters& p, uint64_t seed) {
  Draws draw(seed);
  std::vector<Layer> layers;
  for (int64_t i = 1 + draw(4); i > 0; --i) {
    const Layer layer = RandomLayer(p / i, draw);
    const int64_t kind = draw(5);
    const Layer beside = RandomLayer(p / i / "beside", draw);
    if (kind == 0) layers.push_back(layer);
    if (kind == 1) layers.emplace_back([=](const Tensor& x) { return x + layer(x); });
    if (kind == 2) layers.emplace_back([=](const Tensor& x) { return beside(x) * layer(x); });
    if (kind < 3) continue;
    ConvolutionOptions options = {.causal = kind == 3, .stride = 1 + draw(3)};
    if (kind == 4) options.padding = draw(5);
    layers.emplace_back(Convolution(p / i / "down", kWidth, kWidth, 1 + draw(4), options));
    layers.push_back(layer);
  }
  if (draw(2) == 0)
    layers.insert(layers.begin() + draw(std::ssize(layers)),
                  RandomResampling(p / "resample", draw));
  return [layers](Tensor x) {
    for (const Layer& layer : layers) x = layer(x);
    return x;
  };
}

Function RandomModel(uint64_t seed, DType dtype) {
  const Parameters p({.seed = seed, .dtype = dtype});
  return Compile(p, RandomLayers(p, seed), Frames({30}, 0, dtype));
}

}  // namespace lode::testing
