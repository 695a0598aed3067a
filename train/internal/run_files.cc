#include "lode/train/internal/run_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "absl/strings/str_replace.h"
#include "lode/data/file.h"
#include "lode/data/internal/input.h"
#include "lode/framework/log.h"
#include "lode/train/checkpoint.h"
#include "lode/train/curves.h"
#include "lode/train/internal/optimizer_access.h"
#include "lode/train/internal/parts.h"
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

RunFiles::RunFiles(const TrainOptions& options, Optimizer& optimizer, SideEffects& side_effects,
                   Replicas& replicas, Metadata settings, std::string score_name)
    : options_(options),
      optimizer_(optimizer),
      side_effects_(side_effects),
      replicas_(replicas),
      settings_(std::move(settings)),
      score_name_(std::move(score_name)) {
  if (!options.model.empty() && !IsDevice(options.model)) {
    checkpoint_path_ = options.model + ".checkpoint";
  }
}

RunState RunFiles::Open() {
  const bool keeps = keeps_checkpoints();
  if (writes() && !options_.model.empty()) {
    ThrowIfFailed(CheckWritable(options_.model));
    RequireSavable();
  }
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

// An op that a file cannot hold, say, or text that is not UTF-8.
void RunFiles::RequireSavable() const {
  const std::string nowhere = "/dev/null";
  TensorMap settings;
  settings.metadata = settings_;
  absl::Status status = SaveModelTo(nowhere);
  status.Update(SaveTensors(nowhere, settings));
  ThrowIfFailed(
      {status.code(), absl::StrReplaceAll(status.message(), {{nowhere, options_.model}})});
}

// An earlier run's checkpoint must not be taken for this one's. But unless that run is known to
// have finished, someone may only have forgotten to resume it.
void RunFiles::StartAfresh() const {
  const absl::StatusOr<Checkpoint> earlier = Checkpoint::Load(checkpoint_path_);
  const bool keep =
      earlier.ok() ? !earlier->extra.contains("finished") : !absl::IsNotFound(earlier.status());
  RequireRoom(!keep);
  if (!keep) return static_cast<void>(std::remove(checkpoint_path_.c_str()));
  std::string aside = checkpoint_path_ + ".old";
  struct stat taken = {};
  for (int number = 2; lstat(aside.c_str(), &taken) == 0; ++number) {
    aside = Text(checkpoint_path_, ".old.", number);
  }
  ThrowIfFailed(Guard(checkpoint_path_, [&] {
    if (std::rename(checkpoint_path_.c_str(), aside.c_str()) != 0) FailSystem("set it aside");
  }));
  LogWarning("starting afresh; the checkpoint of an unfinished run is now " + aside +
             ". To resume that run, give the file its old name");
}

// Both files at their largest, and the draft that replaces one of them.
void RunFiles::RequireRoom(bool replaces_checkpoint) const {
  constexpr int64_t kEntry = 96;  // A tensor's entry in a header, without its name.
  const int64_t copies = OptimizerAccess::StateCount(optimizer_) + (score_name_.empty() ? 0 : 1);
  int64_t model = TextSize(options_.metadata);
  int64_t checkpoint = TextSize(settings_) + 8 * kEntry;
  const auto entry = [](const Parameter& of) { return std::ssize(of.name()) + kEntry; };
  const auto size = [&](const Parameter& of) {
    return of.shape().elements() * SizeOf(of.dtype()) + entry(of);
  };
  const Parameters& trained = optimizer_.parameters();
  const Function& function = options_.function;
  for (const Parameter& saved : (function.defined() ? function.parameters() : trained).All()) {
    model += size(saved);
  }
  for (const Parameter& own : trained.All()) {
    checkpoint += own.frozen() ? size(own) : size(own) * (1 + copies) + entry(own);
  }
  for (const Parameter& any : trained.root().All()) {
    if (any.is_statistic()) checkpoint += size(any) * (score_name_.empty() ? 1 : 3);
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
  if (keeps_checkpoints()) checkpoint = Checkpoint::Load(checkpoint_path_);
  if (!absl::IsNotFound(checkpoint.status())) ThrowIfFailed(checkpoint.status());
  if (checkpoint.ok()) {
    // The side effects hold those that the run changed. Where a checkpoint has no place for side
    // effects, the model file may have the best epoch's.
    checkpoint->statistics =
        checkpoint->extra.contains("carriers") ? TensorMap() : StatisticsInModelFile();
  }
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
    RequireSameSettings(SettingsIn(*checkpoint), settings_);
    state = Unpack(*checkpoint);
    if (!state.carried.empty() && std::ssize(state.carried) != replicas_.size()) {
      Refuse("its loss carries a state on each of ", state.carried.size(),
             " ranks; resume on as many, not on ", replicas_.size());
    }
    side_effects_.Watch(/*training=*/false, [&] {
      const absl::Status restored = checkpoint->Restore(optimizer_);
      if (!restored.ok()) Refuse(restored.message());
    });
    side_effects_.Restore(state.side_effects);
    if (!checkpoint->statistics.empty()) state.best_side_effects = side_effects_.ToTensors();
  }));
  if (writes()) {
    LogInfo(Text("resuming after ", state.epochs.size(), " epochs and ", state.batch, " batches"));
  }
  return state;
}

TensorMap RunFiles::StatisticsInModelFile() const {
  if (!options_.function.defined()) return {};
  const TensorMap saved = LoadTensors(options_.model).value_or(TensorMap());
  const std::string& scope = options_.function.parameters().scope();
  TensorMap named;
  PutPart(scope.empty() ? "" : scope + '.', saved, named);
  TensorMap statistics;
  for (const Parameter& outer : OuterStatistics(optimizer_.parameters())) {
    if (named.contains(outer.name())) statistics[outer.name()] = named.at(outer.name());
  }
  return statistics;
}

absl::Status RunFiles::SaveModelTo(const std::string& path) const {
  return options_.function.defined() ? options_.function.Save(path, options_.metadata)
                                     : optimizer_.parameters().Save(path, options_.metadata);
}

void RunFiles::SaveModel() const {
  if (writes() && !options_.model.empty()) ThrowIfFailed(SaveModelTo(options_.model));
}

Checkpoint RunFiles::Snapshot(const RunState& state) const {
  Checkpoint checkpoint = Checkpoint::Of(optimizer_, std::ssize(state.epochs), state.batch);
  // The rate before the schedule's factor.
  checkpoint.optimizer.metadata[OptimizerAccess::kRateKey] =
      settings_.at(OptimizerAccess::kRateKey);
  checkpoint.random = state.random;
  checkpoint.extra = Pack(state);
  checkpoint.extra.metadata.insert(settings_.begin(), settings_.end());
  return checkpoint;
}

void RunFiles::SaveCheckpoint(const Checkpoint& checkpoint) const {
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
