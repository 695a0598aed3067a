// What the denoiser learns from: clean speech, noise, and their mixtures.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lode/audio/audio.h"
#include "lode/lode.h"

namespace lode::denoise {

// All the recordings in `folder` and below it, each at a power of 1, joined in a shuffled order. A
// `sample_rate` of 0 is that of the most. It warns of files that it cannot read, leaves out silent
// ones, and stops at 1 GiB.
Audio ReadFolder(const std::string& folder, int64_t sample_rate);

// Ten minutes of noise that changes every few seconds in colour, in steadiness and in hum.
Tensor MakeNoise(int64_t sample_rate);

// The same clips, without noise and with it.
struct Clips {
  Tensor clean;
  Tensor noisy;
};

// Draws clips of one length from speech and noise.
class Mixer {
 public:
  // Both are samples with a power near 1.
  Mixer(const Tensor& speech, const Tensor& noise, int64_t length);

  // Each clip has a level of its own, and a signal-to-noise ratio within `spread` dB of 0.
  Clips Draw(int64_t count, double spread, const Random& random) const;

 private:
  // Samples that repeat without end, and the places where a clip that is not silent starts.
  class Source {
   public:
    Source(const Tensor& samples, int64_t length, const std::string& name);
    // Clips with a power of 1, as [count, length].
    Tensor Draw(int64_t count, const Random& random) const;

   private:
    int64_t length_;
    Tensor samples_;
    std::vector<int64_t> starts_;
  };

  Source speech_;
  Source noise_;
};

}  // namespace lode::denoise
