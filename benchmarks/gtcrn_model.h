// GTCRN (Rong et al. 2024), a denoiser of 24,000 trained weights, written plainly. The parameters
// have the names that its authors' checkpoints have.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include "lode/lode.h"

namespace lode::benchmarks::gtcrn {

using Layer = std::function<Tensor(const Tensor&)>;

inline constexpr int64_t kBins = 257;
inline constexpr int64_t kPlainBins = 65;  // Those above them are merged into bands.
inline constexpr int64_t kMergedBands = 64;
inline constexpr int64_t kBands = 33;  // After two strides.
inline constexpr int64_t kChannels = 16;

inline Layer Prelu(const Parameters& p) {
  return [slope = p.Add("weight", {1}, init::Constant(0.25))](const Tensor& x) {
    return Where(Greater(x, 0), x, slope * x);
  };
}

// Gives each channel those of the band below and of the band above.
inline Tensor WithNeighbours(const Tensor& x) {
  const Tensor padded = Pad(x, 1, 1);
  const int64_t bands = x.dim(1);
  const Tensor all = Stack({Slice(padded, 0, bands), x, Slice(padded, 2, bands + 2)}, 3);
  return Reshape(all, {-1, bands, 3 * x.dim(2)});
}

// A convolution across the bands, which halves their number or, transposed, doubles it.
template <class Conv>
Layer Resampling(const Parameters& p, int64_t inputs, int64_t outputs, int64_t groups,
                 bool last = false) {
  return
      [conv = Conv(p / "conv", inputs, outputs, {1, 5},
                   {.stride = {1, 2}, .groups = groups, .padding = {0, 2}}),
       norm = BatchNormalization(p / "bn", outputs),
       act = last ? Layer(Tanh) : Prelu(p / "act")](const Tensor& x) { return act(norm(conv(x))); };
}

// Scales each channel by what a GRU makes of its energy.
inline Layer Gate(const Parameters& p, int64_t channels) {
  return [gru = Gru(p / "att_gru", channels, 2 * channels),
          out = Linear(p / "att_fc", 2 * channels, channels)](const Tensor& x) {
    return x * Unsqueeze(Sigmoid(out(gru(Mean(x * x, 1)).output)), 1);
  };
}

// Convolves half of the channels with their past, and shuffles them with the other half.
template <class Conv>
Layer Temporal(const Parameters& p, int64_t dilation) {
  constexpr int64_t kHalf = kChannels / 2;
  const int64_t past = 2 * dilation;
  const int64_t cut = std::is_same_v<Conv, TransposedConvolution2d> ? past : 0;
  return
      [past, widen = Conv(p / "point_conv1", 3 * kHalf, kChannels, 1),
       widen_norm = BatchNormalization(p / "point_bn1", kChannels),
       widen_act = Prelu(p / "point_act"),
       spread = Conv(p / "depth_conv", kChannels, kChannels, 3,
                     {.dilation = {dilation, 1}, .groups = kChannels, .padding = {cut, 1}}),
       spread_norm = BatchNormalization(p / "depth_bn", kChannels),
       spread_act = Prelu(p / "depth_act"), narrow = Conv(p / "point_conv2", kChannels, kHalf, 1),
       narrow_norm = BatchNormalization(p / "point_bn2", kHalf),
       gate = Gate(p / "tra", kHalf)](const Tensor& x) {
        const std::vector<Tensor> half = Split(x, 2, 2);
        Tensor y = widen_act(widen_norm(widen(WithNeighbours(half[0]))));
        y = spread_act(spread_norm(spread(SequenceExtend(y, past, 0))));
        y = gate(narrow_norm(narrow(y)));
        return Reshape(Stack({y, half[1]}, 3), {-1, kBands, kChannels});
      };
}

// A GRU for each half of the channels.
inline Layer Grouped(const Parameters& p, bool bidirectional) {
  const int64_t hidden = kChannels / (bidirectional ? 4 : 2);
  return [first = Gru(p / "rnn1", kChannels / 2, hidden, {.bidirectional = bidirectional}),
          second = Gru(p / "rnn2", kChannels / 2, hidden, {.bidirectional = bidirectional})](
             const Tensor& x) {
    const std::vector<Tensor> half = Split(x, 2, -1);
    return Concat({first(half[0]).output, second(half[1]).output}, -1);
  };
}

// A recurrence across the bands of each frame, and then one along time in each band.
inline Layer DualPath(const Parameters& p) {
  const auto path = [&](const std::string& name, const Layer& recurrence) -> Layer {
    return [recurrence, out = Linear(p / (name + "_fc"), kChannels, kChannels),
            norm = LayerNormalization(p / (name + "_ln"), {kBands, kChannels}, {.epsilon = 1e-8})](
               const Tensor& x) { return x + norm(out(recurrence(x))); };
  };
  const Layer both_ways = Grouped(p / "intra_rnn", /*bidirectional=*/true);
  return [across = path("intra", [both_ways](const Tensor& x) { return WithinRows(x, both_ways); }),
          along = path("inter", Grouped(p / "inter_rnn", /*bidirectional=*/false))](
             const Tensor& x) { return along(across(x)); };
}

// `x` [N, channels, bins], with `layer` applied to its upper bins.
inline Tensor OnUpperBins(const Linear& layer, const Tensor& x) {
  return Concat({Slice(x, 0, kPlainBins, 2), layer(Slice(x, kPlainBins, x.dim(2), 2))}, 2);
}

// From a noisy spectrum [N, 257, 2] to a clean one.
inline Layer Network(const Parameters& p) {
  const Linear merge(p / "erb" / "erb_fc", kBins - kPlainBins, kMergedBands, {.bias = false});
  const Linear part(p / "erb" / "ierb_fc", kMergedBands, kBins - kPlainBins, {.bias = false});
  const Parameters down = p / "encoder" / "en_convs";
  const Parameters up = p / "decoder" / "de_convs";
  const std::vector<Layer> encoder = {Resampling<Convolution2d>(down / 0, 9, kChannels, 1),
                                      Resampling<Convolution2d>(down / 1, kChannels, kChannels, 2),
                                      Temporal<Convolution2d>(down / 2, 1),
                                      Temporal<Convolution2d>(down / 3, 2),
                                      Temporal<Convolution2d>(down / 4, 5)};
  const std::vector<Layer> middle = {DualPath(p / "dpgrnn1"), DualPath(p / "dpgrnn2")};
  const std::vector<Layer> decoder = {
      Temporal<TransposedConvolution2d>(up / 0, 5), Temporal<TransposedConvolution2d>(up / 1, 2),
      Temporal<TransposedConvolution2d>(up / 2, 1),
      Resampling<TransposedConvolution2d>(up / 3, kChannels, kChannels, 2),
      Resampling<TransposedConvolution2d>(up / 4, kChannels, 2, 1, /*last=*/true)};

  return [=](const Tensor& spectrum) {
    const std::vector<Tensor> z = Split(Transpose(spectrum), 2);
    const Tensor size = Sqrt(z[0] * z[0] + z[1] * z[1] + 1e-12);
    Tensor x = WithNeighbours(Transpose(OnUpperBins(merge, Concat({size, z[0], z[1]}))));
    std::vector<Tensor> skipped;
    skipped.reserve(encoder.size());
    for (const Layer& layer : encoder) skipped.push_back(x = layer(x));
    for (const Layer& layer : middle) x = layer(x);
    for (const Layer& layer : decoder) {
      x = layer(x + skipped.back());
      skipped.pop_back();
    }
    const std::vector<Tensor> mask = Split(OnUpperBins(part, Transpose(x)), 2);
    return Transpose(Concat({z[0] * mask[0] - z[1] * mask[1], z[1] * mask[0] + z[0] * mask[1]}));
  };
}

}  // namespace lode::benchmarks::gtcrn
