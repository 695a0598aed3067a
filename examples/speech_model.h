// The recogniser's networks. Its labels are words, and label 0 is the blank.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/lode.h"

namespace lode::speech {

inline constexpr int64_t kSampleRate = 16'000;

// Samples to log-mel features, 100 a second.
Tensor Features(const Tensor& samples);
// Those of one recording, as if someone else had said it into another microphone.
Tensor DisturbedFeatures(const Tensor& samples, const Random& random);
// The fewest frames that the encoder gives for so many samples, however they are disturbed.
int64_t FewestFrames(int64_t samples);

// A convolution over time and frequency, a strided one over time, and six depthwise blocks. A frame
// sees 0.8 s back and as far ahead, so it is the same however long the stream has run.
class Encoder {
 public:
  static constexpr int64_t kWidth = 192;

  explicit Encoder(const Parameters& p);

  // Features to frames of `kWidth`, 25 a second.
  Tensor operator()(const Tensor& features) const;

 private:
  struct Block {
    Block(const Parameters& p, int64_t inputs, int64_t outputs, int64_t size, int64_t stride);
    Tensor operator()(const Tensor& x) const;

    Convolution conv;
    BatchNormalization norm;
  };

  Tensor Patterns(const Tensor& features) const;

  BatchNormalization feature_norm_;
  Linear filters_;
  BatchNormalization pattern_norm_;
  Block down_;
  std::vector<Convolution> depthwise_;
  std::vector<Block> pointwise_;
};

// What a transducer predicts from: each sequence of `targets`, after a blank.
Tensor Histories(const Tensor& targets);

// What follows the encoder in a transducer. It predicts from the last two words alone.
class TransducerHead {
 public:
  static constexpr int64_t kWidth = 128;

  TransducerHead(const Parameters& p, int64_t labels);

  // The loss of each utterance, given its frames of `kWidth`, and the `Histories` of its targets.
  Tensor Loss(const Tensor& frames, const Tensor& history, const Tensor& targets) const;
  TransducerNetworks ForDecoding() const;

 private:
  Embedding last_;
  Embedding before_;
  Linear out_;
};

}  // namespace lode::speech
