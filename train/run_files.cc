#include "lode/train/run_files.h"

#include <sys/stat.h>

#include <cstdio>
#include <utility>

#include "lode/data/file.h"
#include "lode/data/input.h"
#include "lode/framework/log.h"
#include "lode/train/checkpoint.h"
#include "lode/train/curves.h"

namespace lode::internal {
namespace {

void Check(const absl::Status& status) {
  if (!status.ok()) throw absl::Status(status);
}

// True for /dev/null and the like, which have no folder to put a checkpoint in.
bool IsDevice(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

}  // namespace

RunFiles::RunFiles(const TrainOptions& options, Optimizer& optimizer, Replicas& replicas,
                   Metadata settings, std::string score_name)
    : options_(options),
      optimizer_(optimizer),
      replicas_(replicas),
      settings_(std::move(settings)),
      score_name_(std::move(score_name)) {
  if (!options.model.empty() && !IsDevice(options.model)) {
    checkpoint_path_ = options.model + ".checkpoint";
  }
}

RunState RunFiles::Open() {
  if (writes()) {
    if (!options_.model.empty()) Check(CheckWritable(options_.model));
    if (!checkpoint_path_.empty()) Check(CheckWritable(checkpoint_path_));
  }
  RunState state = options_.resume ? Resume() : RunState{};
  SaveCurves(state);
  if (!options_.resume && writes() && !checkpoint_path_.empty()) SetAsideCheckpoint();
  return state;
}

// An earlier run's checkpoint must not be taken for this one's. But if that run was cut short,
// someone may only have forgotten to resume it.
void RunFiles::SetAsideCheckpoint() const {
  const absl::StatusOr<Checkpoint> earlier = Checkpoint::Load(checkpoint_path_);
  const std::string aside = checkpoint_path_ + ".old";
  if (!earlier.ok()) return;
  if (earlier->extra.contains("finished")) {
    static_cast<void>(std::remove(checkpoint_path_.c_str()));
  } else if (std::rename(checkpoint_path_.c_str(), aside.c_str()) == 0) {
    LogWarning("starting afresh; the checkpoint of an unfinished run is now " + aside);
  }
}

RunState RunFiles::Resume() {
  absl::StatusOr<Checkpoint> checkpoint = absl::NotFoundError("");
  if (writes() && !checkpoint_path_.empty()) checkpoint = Checkpoint::Load(checkpoint_path_);
  if (!absl::IsNotFound(checkpoint.status())) Check(checkpoint.status());
  if (replicas_.size() > 1) {
    const std::string bytes = replicas_.Broadcast(
        checkpoint.ok() ? SerializeTensors(checkpoint->ToTensors()).value() : "");
    if (!bytes.empty()) checkpoint = Checkpoint::FromTensors(ParseTensors(bytes).value());
  }
  if (!checkpoint.ok()) {
    if (writes()) LogInfo("there is no checkpoint yet, so training starts afresh");
    return {};
  }
  RunState state;
  Check(Guard(checkpoint_path_, [&] {
    for (const auto& [name, value] : settings_) {
      if (checkpoint->extra.metadata[name] == value) continue;
      Refuse("it is from a run with other ", name,
             "; resume with that run's settings, or start afresh by not resuming");
    }
    state = Unpack(*checkpoint);
    const absl::Status restored = checkpoint->Restore(optimizer_);
    if (!restored.ok()) Refuse(restored.message());
  }));
  if (writes()) {
    LogInfo(Text("resuming after ", state.epochs.size(), " epochs and ", state.batch, " batches"));
  }
  return state;
}

void RunFiles::SaveModel() const {
  if (!writes() || options_.model.empty()) return;
  Check(optimizer_.parameters().Save(options_.model, options_.metadata));
}

void RunFiles::SaveCheckpoint(const RunState& state) const {
  if (!writes() || checkpoint_path_.empty()) return;
  Checkpoint checkpoint = Checkpoint::Of(optimizer_, std::ssize(state.epochs), state.batch);
  checkpoint.extra = Pack(state);
  checkpoint.extra.metadata = settings_;
  Check(checkpoint.Save(checkpoint_path_));
}

void RunFiles::SaveCurves(const RunState& state) const {
  if (!writes() || options_.log_dir.empty()) return;
  std::vector<std::string> columns = {"epoch", "loss", "learning rate", "tokens a second"};
  if (!score_name_.empty()) columns.insert(columns.begin() + 2, score_name_);
  LearningCurves curves(columns);
  double number = 0;
  for (const EpochSummary& epoch : state.epochs) {
    std::vector<double> row = {++number, epoch.loss, epoch.learning_rate, epoch.tokens_per_second};
    if (!score_name_.empty()) row.insert(row.begin() + 2, epoch.score);
    curves.Add(row);
  }
  Check(curves.Save(options_.log_dir));
}

}  // namespace lode::internal
