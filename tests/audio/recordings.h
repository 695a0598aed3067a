// What the tests of audio share. The files in testdata are made-up tones and noise.
#pragma once

#include <sys/stat.h>

#include <cmath>
#include <cstdio>
#include <numbers>
#include <string>
#include <vector>

#include "lode/audio/audio.h"
#include "tests/data/files.h"

namespace lode::testing {

// A tenth of a second of 440 Hz; channel c has the amplitude 0.8 / (c + 1).
inline Audio Tone(int64_t rate, int64_t channels = 1) {
  std::vector<float> samples(rate / 10 * channels);
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    const int64_t frame = i / channels;
    const double time = static_cast<double>(frame) / static_cast<double>(rate);
    samples[i] = static_cast<float>(0.8 / static_cast<double>(1 + i % channels) *
                                    std::sin(2 * std::numbers::pi * 440 * time));
  }
  return {Tensor::From<float>(samples, {rate / 10, channels}), rate};
}

// The path of a temporary file that holds `audio`.
inline std::string Written(const std::string& name, const Audio& audio, int bits = 0) {
  EXPECT_EQ(WriteAudio(TempPath(name), audio, {bits}), absl::OkStatus());
  return TempPath(name);
}

// The path of a new named pipe.
inline std::string NewPipe(const std::string& name = "pipe") {
  static_cast<void>(std::remove(TempPath(name).c_str()));
  EXPECT_EQ(mkfifo(TempPath(name).c_str(), 0600), 0);
  return TempPath(name);
}

}  // namespace lode::testing
