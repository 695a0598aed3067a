#include "examples/speech_model.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace lode::speech {
namespace {

// The bands stop short of half the sample rate, to leave room for stretching them.
constexpr int64_t kMelBands = 50;
const MelOptions kMel = {.sample_rate = kSampleRate, .bands = kMelBands, .low = 40, .high = 7000};

// How far a disturbance may go: two shares, and a natural logarithm of the power.
constexpr double kTempo = 0.2;
constexpr double kVoice = 0.1;
constexpr double kGain = 1.5;

// The first filters take a patch of 8 bands by 5 frames at every other band, and the larger answer
// of each two neighbours is kept.
constexpr int64_t kFilters = 32;
constexpr int64_t kPatchPairs = 4;
constexpr int64_t kPatchFrames = 5;
constexpr int64_t kPatches = kMelBands / 2 - kPatchPairs + 1;
constexpr int64_t kPatterns = kPatches / 2 * kFilters;

constexpr int kBlocks = 6;

Tensor Activate(const Tensor& x) { return Dropout(Silu(x), 0.1); }

}  // namespace

Tensor Features(const Tensor& samples) { return LogMel(samples, kMel); }

Tensor DisturbedFeatures(const Tensor& samples, const Random& random) {
  auto draw = [&, i = 0](double limit) mutable { return limit * (2 * random.Uniform(i++) - 1); };
  // Another hop is another tempo, and another sample rate a vocal tract of another length.
  MelOptions mel = kMel;
  mel.spectrum.hop = std::llround(static_cast<double>(kMel.spectrum.hop) * (1 + draw(kTempo)));
  mel.sample_rate = std::llround(kSampleRate * (1 + draw(kVoice)));
  // The gain of each band follows a smooth curve.
  std::vector<float> gains(kMel.bands);
  for (int wave = 0; wave < 4; ++wave) {
    const double height = draw(kGain / (1 + wave));
    for (int64_t band = 0; band < kMel.bands; ++band) {
      const double place = static_cast<double>(band) / kMel.bands;
      gains[band] += static_cast<float>(height * std::cos(std::numbers::pi * wave * place));
    }
  }
  // A few recordings start or end in digital silence, which is quieter than any room.
  const auto silence = [&] {
    return Tensor::Zeros(
        {std::max<int64_t>(std::llround(draw(kSampleRate)) - kSampleRate * 3 / 4, 0)});
  };
  const Tensor padded = Concat({silence(), samples.WithLoD({}), silence()}, 0);
  return LogMel(padded.WithLoD(LoD::FromLengths({{padded.size()}})), mel) +
         Tensor::From<float>(gains);
}

int64_t FewestFrames(int64_t samples) {
  const auto hop = static_cast<int64_t>(kMel.spectrum.hop * (1 + kTempo)) + 1;
  return (samples - kMel.spectrum.size) / hop / 4;
}

Encoder::Block::Block(const Parameters& p, int64_t inputs, int64_t outputs, int64_t size,
                      int64_t stride)
    : conv(p / "conv", inputs, outputs, size, {.bias = false, .stride = stride}),
      norm(p / "norm", outputs) {}

Tensor Encoder::Block::operator()(const Tensor& x) const { return Activate(norm(conv(x))); }

Encoder::Encoder(const Parameters& p)
    : feature_norm_(p / "feature_norm", kMel.bands, {.affine = false}),
      filters_(p / "filters", 2 * kPatchPairs * kPatchFrames, kFilters, {.bias = false}),
      pattern_norm_(p / "pattern_norm", kPatterns),
      down_(p / "down", kPatterns, kWidth, 3, 2) {
  depthwise_.reserve(kBlocks);
  pointwise_.reserve(kBlocks);
  for (int i = 0; i < kBlocks; ++i) {
    depthwise_.emplace_back(p / "depthwise" / i, kWidth, kWidth, 7,
                            ConvolutionOptions{.bias = false, .groups = kWidth});
    pointwise_.emplace_back(p / "pointwise" / i, kWidth, kWidth, 1, 1);
  }
}

// All bands share the filters, so what is learnt from one voice serves a higher or a lower one.
Tensor Encoder::Patterns(const Tensor& features) const {
  const Tensor pairs = Reshape(SequenceWindows(features, kPatchFrames, {.stride = 2}),
                               {-1, kMel.bands / 2, 2 * kPatchFrames});
  std::vector<Tensor> parts(kPatchPairs);
  for (int i = 0; i < kPatchPairs; ++i) parts[i] = Slice(pairs, i, i + kPatches);
  const Tensor answers = Reshape(filters_(Concat(parts, 2)), {-1, kPatches / 2, 2, kFilters});
  return Reshape(Max(answers, 2), {-1, kPatterns});
}

Tensor Encoder::operator()(const Tensor& features) const {
  const Tensor x =
      SpecAugment(feature_norm_(features), {.max_frames = 12, .max_share = 0.1, .max_bands = 8});
  Tensor h = down_(Activate(pattern_norm_(Patterns(x))));
  for (int i = 0; i < kBlocks; ++i) h = h + pointwise_[i](depthwise_[i](h));
  return Dropout(h, 0.1);
}

TransducerHead::TransducerHead(const Parameters& p, int64_t labels)
    : last_(p / "last", labels, kWidth),
      before_(p / "before", labels, kWidth),
      out_(p / "out", kWidth, labels) {}

Tensor Histories(const Tensor& targets) {
  const Tensor blanks = Ragged<int64_t>(
      std::vector<std::vector<int64_t>>(targets.lod().sequences(0), std::vector<int64_t>{0}));
  return SequenceConcat({blanks, targets});
}

Tensor TransducerHead::Loss(const Tensor& frames, const Tensor& history,
                            const Tensor& targets) const {
  // The window pads each history with another blank.
  const Tensor earlier = Squeeze(Slice(SequenceWindows(history, 2, {.causal = true}), 0, 1), 1);
  const Tensor predictions = last_(history) + before_(earlier);
  return TransducerLoss(out_(Relu(SequenceOuterAdd(frames, predictions))), targets);
}

TransducerNetworks TransducerHead::ForDecoding() const {
  const auto predict = [*this](const Tensor& label, std::vector<Tensor>& state) {
    const Tensor earlier = state.empty() ? label : state[0];
    state = {label};
    return last_(label) + before_(earlier);
  };
  return {predict, [out = out_](const Tensor& sums) { return out(Relu(sums)); }};
}

}  // namespace lode::speech
