// All that a training run needs to carry on with the same bits.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "lode/framework/random.h"
#include "lode/train/optimizer.h"

namespace lode {

// A snapshot of a run. Taking one copies nothing until training changes what it holds.
struct Checkpoint {
  TensorMap parameters;
  TensorMap optimizer;
  RandomState random;
  int64_t epoch = 0;  // Where the next batch is.
  int64_t batch = 0;
  TensorMap extra;            // Tensors and metadata of the loop's own.
  TensorMap statistics = {};  // Those outside the optimiser's scope, by their full names.

  // The optimiser's parameters, state and rates, the statistics in the rest of their set, and this
  // thread's random state.
  static Checkpoint Of(const Optimizer& optimizer, int64_t epoch = 0, int64_t batch = 0);
  // Puts those back. If it fails nothing has changed.
  absl::Status Restore(Optimizer& to) const;

  // One safetensors file, written as `WriteFile` does. Loading a file that is not there gives
  // `absl::StatusCode::kNotFound`.
  absl::Status Save(const std::string& path) const;
  static absl::StatusOr<Checkpoint> Load(const std::string& path);

  // The contents of such a file, and back. They are not trusted.
  TensorMap ToTensors() const;
  static absl::StatusOr<Checkpoint> FromTensors(const TensorMap& tensors);
};

}  // namespace lode
