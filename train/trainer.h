// The training loop. Each piece that it is made of can serve a hand-written loop too.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "lode/framework/random.h"
#include "lode/graph/function.h"
#include "lode/train/optimizer.h"
#include "lode/train/replicas.h"
#include "lode/train/schedule.h"

namespace lode {

// How a `Trainer` runs.
struct TrainOptions {
  int64_t epochs = 10;

  // Batching, as in `BatchOptions`.
  int64_t batch_size = 0;
  int64_t max_tokens = 0;
  bool shuffle = true;
  bool bucket = false;
  // The batches whose gradients make one update.
  int64_t accumulate = 1;
  // Whether a loss is a mean over examples rather than over tokens. It gives a batch its weight
  // among others, and among ranks.
  bool loss_per_example = false;

  // The largest norm of an update's gradients; 0 is no limit.
  double clip_norm = 0;
  // Both multiply the rate that the optimiser has when the run starts.
  Schedule schedule = {};
  std::optional<PlateauOptions> plateau = {};
  // Stops after this many epochs without a better validation score; 0 is never.
  int64_t patience = 0;
  // Decides the batches and dropout.
  uint64_t seed = 0;

  // The file for the best parameters so far, with `metadata`. The checkpoint is this path plus
  // ".checkpoint". If it is empty neither is written. A second run on the same file is refused.
  std::string model = {};
  Metadata metadata = {};
  // Carries on from the checkpoint, if there is one. Only `epochs` and `patience` may differ.
  // Other lengths, `data`, `settings` or options are refused.
  bool resume = false;
  // A checkpoint is taken after each epoch, on Ctrl-C, and when this long has passed without one.
  double checkpoint_seconds = 600;
  // A folder for `LearningCurves`.
  std::string log_dir = {};

  // As in `TapeOptions`.
  bool check_finite = false;
  // The processes that share each batch; null is this one alone. Only rank 0 writes or logs.
  Replicas* replicas = nullptr;
  // What else a resumed run must share with the first, such as a constant of the loss. It goes into
  // the checkpoint alone.
  Metadata settings = {};
  // If it is given, the model file is this function with its graph, for `LoadFunction`. It must
  // have been compiled with the optimiser's parameters.
  Function function = {};
  // The tensors that the loss and the score read, which a resumed run must share with the first.
  // The checkpoint gets a digest of them.
  std::vector<Tensor> data = {};
  // Sets of parameters, besides the optimiser's, that the loss changes, as it does the running
  // figures of a `BatchNormalization`. A resume needs them, to put those values back.
  std::vector<Parameters> others = {};
  // If it is given, the optimiser's parameters get this precision when the trainer is made.
  std::optional<Precision> precision = {};
};

// Some examples to take a loss on. There is at least one.
struct Batch {
  std::vector<int64_t> indices;
  int64_t epoch = 0;   // Both from 0.
  int64_t number = 0;  // Within the epoch.
  Random random{0};    // For noise of your own; the same after a resume.
};

// What one epoch came to.
struct EpochSummary {
  double loss = 0;
  double score = 0;          // NaN with no validation.
  double learning_rate = 0;  // Of its last update.
  double tokens_per_second = 0;
};

// What a run came to, with the epochs before a resume.
struct TrainResult {
  std::vector<EpochSummary> epochs;
  int64_t best_epoch = 0;  // An index into `epochs`.
};

// Trains an optimiser's parameters, shows progress, and keeps the best model:
//
//   Trainer trainer(adam, LengthsOf(sentences), {.epochs = 8, .model = "tagger.safetensors"});
//   trainer.Validate("accuracy", Better::kHigher, [&] { return Accuracy(...); });
//   absl::StatusOr<TrainResult> result = trainer.Run([&](const Batch& batch) { return ...; });
//
// However often a run is killed and resumed, it writes the same model file.
class Trainer {
 public:
  // `lengths` has the number of tokens in each training example. The optimiser must outlive this.
  Trainer(Optimizer& optimizer, std::vector<int64_t> lengths, TrainOptions options = {});

  // Has `score` called after each epoch, with no tape. Without it the last epoch counts as best.
  void Validate(std::string name, Better better, std::function<double()> score);

  // A place for what the loss carries from batch to batch, such as the state of `Resume`. It goes
  // into each checkpoint, and comes back when a run resumes. Each rank has its own.
  TensorMap& carried() { return carried_; }

  // Runs every epoch, calling `loss` on a tape for the mean loss of each batch. The parameters end
  // as those of the best epoch. A model or a file that cannot be written, or will not fit, is found
  // before the first batch. Ctrl-C gives `absl::StatusCode::kCancelled`, once the checkpoint is
  // written. Throws if a whole epoch has given the optimiser no gradient.
  absl::StatusOr<TrainResult> Run(const std::function<Tensor(const Batch&)>& loss);

  // The same in two stages: `prepare(batch)` runs ahead, as in `Prefetch`, and `loss` gets its
  // result.
  template <class Prepare, class Loss>
  absl::StatusOr<TrainResult> Run(const Prepare& prepare, const Loss& loss) {
    return RunStaged([&](const Batch& batch) -> std::function<Tensor()> {
      return [&loss, input = prepare(batch)] { return loss(input); };
    });
  }

 private:
  class Loop;
  using Stages = std::function<std::function<Tensor()>(const Batch&)>;

  absl::StatusOr<TrainResult> RunStaged(const Stages& stages);

  Optimizer& optimizer_;
  std::vector<int64_t> lengths_;
  TrainOptions options_;
  std::string score_name_;
  Better better_ = Better::kHigher;
  std::function<double()> score_;
  TensorMap carried_;
};

}  // namespace lode
