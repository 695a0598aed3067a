// A causal denoiser: a GRU reads each frame's spectrum, and says how much of each frequency to
// keep.
#pragma once

#include <bit>
#include <cstdint>
#include <numbers>

#include "lode/lode.h"

namespace lode::denoise {

class Denoiser {
 public:
  // A hop is 8 to 17 ms, and a frame is two hops.
  Denoiser(const Parameters& p, int64_t sample_rate)
      : hop_(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(sample_rate / 60)))),
        frames_{.size = 2 * hop_, .hop = hop_, .taper = Sqrt(HannWindow(2 * hop_)), .pad = true},
        norm_(p / "norm", hop_ + 1),
        in_(p / "in", hop_ + 1, kWidth),
        gru_(p / "gru", kWidth, kWidth),
        out_(p / "out", kWidth, hop_ + 1) {}

  int64_t hop() const { return hop_; }

  // Samples to samples, of all whole hops.
  Tensor operator()(const Tensor& noisy) const {
    const Tensor z = Spectrum(noisy, frames_);
    const Tensor features = Relu(in_(norm_(Log(Sum(z * z, 2) + 1e-6))));
    const Tensor mask = Sigmoid(out_(features + gru_(features).output));
    return InverseSpectrum(z * Unsqueeze(mask, 2), frames_);
  }

 private:
  static constexpr int64_t kWidth = 128;

  int64_t hop_;
  SpectrumOptions frames_;
  BatchNormalization norm_;
  Linear in_;
  Gru gru_;
  Linear out_;
};

// The signal-to-noise ratio of each sequence of `estimate`, in decibels.
inline Tensor Snr(const Tensor& estimate, const Tensor& clean) {
  const auto level = [](const Tensor& x) { return Log(SequencePool(x * x, Pool::kSum) + 1e-9); };
  return (level(clean) - level(estimate - clean)) * (10 / std::numbers::ln10);
}

}  // namespace lode::denoise
