// What a `Trainer` keeps on disk.
#pragma once

#include <optional>
#include <string>

#include "lode/train/internal/claim.h"
#include "lode/train/internal/run_state.h"
#include "lode/train/internal/side_effects.h"

namespace lode::internal {

// A run's model, checkpoint and curves. Every rank makes the same calls, and rank 0 alone touches
// the disk. Errors are thrown as `StatusError`.
class RunFiles {
 public:
  // A checkpoint belongs to this run only if its `settings` are the same.
  RunFiles(const TrainOptions& options, Optimizer& optimizer, SideEffects& side_effects,
           Replicas& replicas, Metadata settings, std::string score_name);

  // Keeps other runs off the model's path, checks that all can be written and will fit, and
  // restores the checkpoint, if the run resumes from one.
  RunState Open();

  // Empty if the run takes no checkpoints.
  const std::string& checkpoint_path() const { return checkpoint_path_; }
  bool keeps_checkpoints() const { return writes() && !checkpoint_path_.empty(); }

  void SaveModel() const;
  Checkpoint Snapshot(const RunState& state) const;
  void SaveCheckpoint(const Checkpoint& checkpoint) const;
  absl::Status SaveCurves(const RunState& state) const;

 private:
  bool writes() const { return replicas_.rank() == 0; }
  absl::Status SaveModelTo(const std::string& path) const;
  void RequireSavable() const;
  void StartAfresh() const;
  void RequireRoom(bool replaces_checkpoint) const;
  RunState Resume();
  TensorMap StatisticsInModelFile() const;

  const TrainOptions& options_;
  Optimizer& optimizer_;
  SideEffects& side_effects_;
  Replicas& replicas_;
  Metadata settings_;
  std::string score_name_;
  std::string checkpoint_path_;
  std::optional<PathLock> lock_;
};

}  // namespace lode::internal
