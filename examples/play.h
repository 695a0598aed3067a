// Plays a recording through a model from samples to samples, as a plug-in's host would.
#pragma once

#include <cstdint>
#include <string>

#include "lode/lode.h"

namespace lode {

// What is played, and how.
struct PlayOptions {
  std::string input;  // Either may be "-", for a pipe.
  std::string output;
  int64_t sample_rate = 0;  // The model's. The input is resampled to it.
  int64_t block = 0;        // The samples in each push.
};

// The output is in step with the input, and as long. Prints the time that the pushes took.
void Play(const Function& model, const PlayOptions& options);

}  // namespace lode
