// A `Trainer`'s own part of a checkpoint.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/train/checkpoint.h"
#include "lode/train/trainer.h"

namespace lode::internal {

// Where a run stands, besides its parameters and optimiser.
struct RunState {
  std::vector<EpochSummary> epochs;  // The finished ones.
  int64_t batch = 0;                 // The next of the current epoch.
  // Sums over the current epoch so far.
  double loss = 0;
  double weight = 0;
  // The best epoch's parameters, but for frozen ones. Empty while they are the current ones.
  TensorMap best;
  bool finished = false;
  // As the last update or validation left them, whatever the next batch has done since.
  RandomState random;
  TensorMap side_effects;
  std::vector<TensorMap> carried;  // By rank; none if no rank carries anything.
  TensorMap best_side_effects;     // Those that go with `best`.
};

// As `Checkpoint::extra`.
TensorMap Pack(const RunState& state);
// The inverse. The checkpoint is not trusted: call it under `Guard`.
RunState Unpack(const Checkpoint& checkpoint);
// The metadata that `Pack` did not put there.
Metadata SettingsIn(const Checkpoint& checkpoint);

}  // namespace lode::internal
