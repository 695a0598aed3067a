// From samples to spectra and back, and the features that speech models take. Each works on the
// innermost sequences.
#pragma once

#include <cstdint>

#include "lode/framework/tensor.h"

namespace lode {

// Where the frames of a spectrum lie, and the window that they are multiplied by.
struct SpectrumOptions {
  int64_t size = 400;  // The samples in a frame: any number up to 65,536.
  int64_t hop = 160;   // From one frame's start to the next.
  // The length of a periodic Hann window, which lies in the middle of the frame. 0 is `size`.
  int64_t window = 0;
  // Any window, [size], in place of that. It gets a gradient.
  Tensor taper = {};
  // Whether `size - hop` zeros lie at each end of a sequence, so that every sample is in as many
  // frames as those in the middle.
  bool pad = false;
};

// The short-time Fourier transform (STFT), as `torch.stft` with `center=False`: samples [N] to
// [F, size / 2 + 1, 2], the real and imaginary parts. A sequence of n samples, padding included,
// has 1 + (n - size) / hop frames, or none. An empty one has none.
Tensor Spectrum(const Tensor& samples, const SpectrumOptions& options = {});

// The inverse, as `torch.istft`: the frames are multiplied by the window, added where they overlap,
// and divided by the same sum of the window's squares. Where that is under 1e-11, a sample is 0.
// F frames give (F - 1) hop + size samples. With `pad` that is less the padding, and rounded up to
// whole hops, so that a round trip gives back the samples of all whole hops.
Tensor InverseSpectrum(const Tensor& spectrum, const SpectrumOptions& options = {});

// The squared magnitudes of `Spectrum`, [F, size / 2 + 1].
Tensor PowerSpectrum(const Tensor& samples, const SpectrumOptions& options = {});

// The periodic Hann window [size]. Its square root is the usual taper of a denoiser.
Tensor HannWindow(int64_t size, DType dtype = DType::kFloat32);

// The bands of `LogMel`.
struct MelOptions {
  int64_t sample_rate = 16'000;
  int64_t bands = 80;
  SpectrumOptions spectrum = {};
  double low = 0;   // In hertz.
  double high = 0;  // 0 is half the sample rate.
  // Slaney's scale and triangles of equal area, as in librosa, in place of HTK's scale and
  // triangles of height 1.
  bool slaney = false;
  // Added before the logarithm, so that silence is finite.
  double offset = 1e-6;
};

// The weight [size / 2 + 1, bands] of each frequency in each band: torchaudio's `melscale_fbanks`.
Tensor MelFilters(const MelOptions& options = {}, DType dtype = DType::kFloat32);

// Samples [N] to [F, bands]: ln(`offset` + torchaudio's `MelSpectrogram` with `center=False`).
Tensor LogMel(const Tensor& samples, const MelOptions& options = {});

// The masks that each sequence gets. A mask's width is uniform from 0 to its limit, inclusive.
struct SpecAugmentOptions {
  int64_t time_masks = 2;
  int64_t max_frames = 10;
  double max_share = 1;  // A further limit on a mask in time, as a share of its sequence.
  int64_t band_masks = 2;
  int64_t max_bands = 7;
};

// While a training tape records on this thread, zeroes runs of frames and runs of bands of
// `features` [F, bands] (Park et al. 2019). At any other time it returns them as they are.
Tensor SpecAugment(const Tensor& features, const SpecAugmentOptions& options = {});

}  // namespace lode
