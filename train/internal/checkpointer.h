// Writing a run's checkpoint: when its loop says so, and at once on a signal.
#pragma once

#include <cstdint>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "lode/train/internal/run_files.h"
#include "lode/train/interrupt.h"

namespace lode::internal {

// `mpirun` kills its ranks a second after it has told them to stop, and a batch or a validation may
// take longer than that. So a thread of this waits for a signal, and saves the last update.
class Checkpointer {
 public:
  // It does nothing unless this rank keeps checkpoints. All that it is given must outlive it.
  Checkpointer(const RunFiles& files, RunState& state, const Parameters& trained,
               const SideEffects& side_effects, const InterruptGuard* interrupt);
  ~Checkpointer() { ending_.set_value(); }

  // The loop holds this while it changes the optimiser or the state, and for the two calls below.
  std::unique_lock<std::mutex> Hold() { return std::unique_lock(mutex_); }
  // Completes the state after an update or a validation, with what the next batch will change.
  void Settle(std::vector<TensorMap> carried);
  void Save();

 private:
  uint64_t Versions() const;
  void Watch(const InterruptGuard* interrupt, const std::future<void>& ended);
  void Rescue();

  const RunFiles& files_;
  RunState& state_;
  const Parameters& trained_;
  const SideEffects& side_effects_;
  std::mutex mutex_;
  std::optional<uint64_t>
      unsaved_;  // The `Versions` when the state was settled, until it is saved.
  std::promise<void> ending_;
  std::jthread watcher_;
};

// On rank 0, what each rank carries. Every rank calls it.
std::vector<TensorMap> GatherCarried(TensorMap own, Replicas& replicas);

}  // namespace lode::internal
