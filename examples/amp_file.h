// Neural Amp Modeler's .nam files: JSON, with an architecture and one flat list of weights.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "examples/amp_model.h"

namespace lode {

struct Amp {
  Parameters parameters;
  WaveNet model;
  int64_t sample_rate;
  std::string description;  // The file's JSON, but for the weights and the metadata.
};

// Reads a WaveNet, or the largest in a container. Any other architecture or version, and any
// feature that `WaveNet` lacks, is refused by name.
absl::StatusOr<Amp> ReadAmp(const std::string& path);

// The "standard" architecture, untrained.
Amp NewAmp(int64_t sample_rate, uint64_t seed);

absl::Status WriteAmp(const std::string& path, const Amp& amp);

}  // namespace lode
