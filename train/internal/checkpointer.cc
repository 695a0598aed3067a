#include "lode/train/internal/checkpointer.h"

#include <chrono>
#include <exception>
#include <string>
#include <utility>

#include "lode/framework/log.h"
#include "lode/train/internal/status_error.h"

namespace lode::internal {

Checkpointer::Checkpointer(const RunFiles& files, RunState& state, const Parameters& trained,
                           const SideEffects& side_effects, const InterruptGuard* interrupt)
    : files_(files), state_(state), trained_(trained), side_effects_(side_effects) {
  if (!files.keeps_checkpoints()) return;
  watcher_ = std::jthread(&Checkpointer::Watch, this, interrupt, ending_.get_future());
}

void Checkpointer::Watch(const InterruptGuard* interrupt, const std::future<void>& ended) {
  while (ended.wait_for(std::chrono::milliseconds(10)) == std::future_status::timeout) {
    if (interrupt->requested()) return Rescue();
  }
}

void Checkpointer::Settle(std::vector<TensorMap> carried) {
  if (!files_.keeps_checkpoints()) return;
  state_.random = GetRandomState();
  state_.side_effects = side_effects_.ToTensors();
  state_.carried = std::move(carried);
  unsaved_ = Versions();
}

void Checkpointer::Save() {
  if (files_.keeps_checkpoints()) files_.SaveCheckpoint(files_.Snapshot(state_));
  unsaved_.reset();
}

// A number that grows whenever one of the optimiser's parameters changes, statistics aside.
uint64_t Checkpointer::Versions() const {
  uint64_t sum = 0;
  for (const Parameter& parameter : trained_.All()) {
    if (!parameter.is_statistic()) sum += ParameterWriter::Version(parameter);
  }
  return sum;
}

void Checkpointer::Rescue() {
  const std::unique_lock lock = Hold();
  if (!unsaved_) return;
  try {
    const Checkpoint checkpoint = files_.Snapshot(state_);
    // A score may have put other weights in their place for a while.
    if (unsaved_ == Versions()) files_.SaveCheckpoint(checkpoint);
  } catch (const std::exception& error) {
    LogWarning(error.what());
  }
}

std::vector<TensorMap> GatherCarried(TensorMap own, Replicas& replicas) {
  std::erase_if(own, [](const auto& entry) { return !entry.second.defined(); });
  if (replicas.size() == 1) return {std::move(own)};
  const absl::StatusOr<std::string> bytes = SerializeTensors(own);
  ThrowIfFailed(bytes.status());
  std::vector<TensorMap> all;
  for (const std::string& theirs : replicas.Gather(*bytes)) {
    absl::StatusOr<TensorMap> carried = ParseTensors(theirs);
    ThrowIfFailed(carried.status());
    all.push_back(*std::move(carried));
  }
  return all;
}

}  // namespace lode::internal
