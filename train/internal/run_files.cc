#include "lode/train/internal/run_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "lode/data/file.h"
#include "lode/data/internal/input.h"
#include "lode/framework/log.h"
#include "lode/train/checkpoint.h"
#include "lode/train/curves.h"
#include "lode/train/internal/optimizer_access.h"
#include "lode/train/internal/run_settings.h"
#include "lode/train/internal/status_error.h"

namespace lode::internal {
namespace {

// True for /dev/null and the like, which have no folder to put a checkpoint in.
bool IsDevice(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

int64_t FileSize(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 ? status.st_size : 0;
}

int64_t TextSize(const Metadata& metadata) {
  int64_t bytes = 0;
  for (const auto& [key, value] : metadata) bytes += std::ssize(key) + std::ssize(value) + 16;
  return bytes;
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
  const bool keeps = writes() && !checkpoint_path_.empty();
  if (writes() && !options_.model.empty()) ThrowIfFailed(CheckWritable(options_.model));
  if (keeps) {
    ThrowIfFailed(Guard(options_.model, [&] { lock_.emplace(options_.model); }));
    ThrowIfFailed(CheckWritable(checkpoint_path_));
  }
  RunState state = options_.resume ? Resume() : RunState{};
  ThrowIfFailed(SaveCurves(state));
  if (keeps && !options_.resume) {
    StartAfresh();
  } else if (keeps && std::ssize(state.epochs) < options_.epochs) {
    RequireRoom(/*replaces_checkpoint=*/true);
  }
  return state;
}

// An earlier run's checkpoint must not be taken for this one's. But if that run was cut short,
// someone may only have forgotten to resume it.
void RunFiles::StartAfresh() const {
  const absl::StatusOr<Checkpoint> earlier = Checkpoint::Load(checkpoint_path_);
  const bool unfinished = earlier.ok() && !earlier->extra.contains("finished");
  RequireRoom(!unfinished);
  const std::string aside = checkpoint_path_ + ".old";
  if (!unfinished) {
    if (earlier.ok()) static_cast<void>(std::remove(checkpoint_path_.c_str()));
  } else if (std::rename(checkpoint_path_.c_str(), aside.c_str()) == 0) {
    LogWarning("starting afresh; the checkpoint of an unfinished run is now " + aside);
  }
}

// Both files at their largest, and the draft that replaces one of them.
void RunFiles::RequireRoom(bool replaces_checkpoint) const {
  constexpr int64_t kEntry = 96;  // A tensor's entry in a header, without its name.
  const int64_t copies = OptimizerAccess::StateCount(optimizer_) + (score_name_.empty() ? 0 : 1);
  int64_t model = TextSize(options_.metadata);
  int64_t checkpoint = TextSize(settings_) + 8 * kEntry;
  for (const Parameter& parameter : optimizer_.parameters().All()) {
    const int64_t entry = std::ssize(parameter.name()) + kEntry;
    const int64_t bytes = parameter.shape().elements() * SizeOf(parameter.dtype()) + entry;
    model += bytes;
    checkpoint += parameter.frozen() ? bytes : bytes * (1 + copies) + entry;
    if (parameter.is_statistic() && !score_name_.empty()) checkpoint += bytes;
  }
  std::vector<Descriptor> held;
  const auto hold = [&](const std::string& path, int64_t bytes, int64_t present) {
    ThrowIfFailed(Guard(path, [&] { held.push_back(ReserveRoom(path, bytes, present)); }));
  };
  hold(checkpoint_path_, checkpoint, replaces_checkpoint ? FileSize(checkpoint_path_) : 0);
  hold(options_.model, model, FileSize(options_.model));
  hold(checkpoint_path_, std::max(checkpoint, model), 0);
}

RunState RunFiles::Resume() {
  absl::StatusOr<Checkpoint> checkpoint = absl::NotFoundError("");
  if (writes() && !checkpoint_path_.empty()) checkpoint = Checkpoint::Load(checkpoint_path_);
  if (!absl::IsNotFound(checkpoint.status())) ThrowIfFailed(checkpoint.status());
  if (replicas_.size() > 1) {
    const absl::StatusOr<std::string> own =
        checkpoint.ok() ? SerializeTensors(checkpoint->ToTensors()) : std::string();
    ThrowIfFailed(own.status());
    if (const std::string bytes = replicas_.Broadcast(*own); !bytes.empty()) {
      const absl::StatusOr<TensorMap> tensors = ParseTensors(bytes);
      ThrowIfFailed(tensors.status());
      checkpoint = Checkpoint::FromTensors(*tensors);
    }
  }
  if (!checkpoint.ok()) {
    if (writes()) LogInfo("there is no checkpoint yet, so training starts afresh");
    return {};
  }
  RunState state;
  ThrowIfFailed(Guard(checkpoint_path_, [&] {
    RequireSameSettings(checkpoint->extra.metadata, settings_);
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
  ThrowIfFailed(options_.function.defined()
                    ? options_.function.Save(options_.model, options_.metadata)
                    : optimizer_.parameters().Save(options_.model, options_.metadata));
}

void RunFiles::SaveCheckpoint(const RunState& state) const {
  if (!writes() || checkpoint_path_.empty()) return;
  Checkpoint checkpoint = Checkpoint::Of(optimizer_, std::ssize(state.epochs), state.batch);
  // The rate before the schedule's factor.
  checkpoint.optimizer.metadata[OptimizerAccess::kRateKey] =
      settings_.at(OptimizerAccess::kRateKey);
  checkpoint.extra = Pack(state);
  checkpoint.extra.metadata = settings_;
  ThrowIfFailed(checkpoint.Save(checkpoint_path_));
}

absl::Status RunFiles::SaveCurves(const RunState& state) const {
  if (!writes() || options_.log_dir.empty()) return absl::OkStatus();
  std::vector<std::string> columns = {"epoch", "loss", "learning rate", "tokens a second"};
  if (!score_name_.empty()) columns.insert(columns.begin() + 2, score_name_);
  LearningCurves curves(columns);
  double number = 0;
  for (const EpochSummary& epoch : state.epochs) {
    std::vector<double> row = {++number, epoch.loss, epoch.learning_rate, epoch.tokens_per_second};
    if (!score_name_.empty()) row.insert(row.begin() + 2, epoch.score);
    curves.Add(row);
  }
  return curves.Save(options_.log_dir);
}

}  // namespace lode::internal
