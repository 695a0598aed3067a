#include "lode/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lode/autograd/tape.h"
#include "lode/data/batches.h"
#include "lode/framework/log.h"
#include "lode/train/internal/checkpointer.h"
#include "lode/train/internal/run_settings.h"
#include "lode/train/internal/status_error.h"
#include "lode/train/interrupt.h"
#include "lode/train/prefetch.h"
#include "lode/train/progress.h"

namespace lode {

using internal::Now;
using internal::Require;
using internal::StatusError;
using internal::Text;

namespace {

using Batches = std::vector<std::vector<int64_t>>;

// This rank's share of one batch, ready for the tape.
struct Part {
  Batch batch;
  double tokens;
  double weight;
  std::function<Tensor()> loss;
};

// Sums over the parts of an update.
struct Totals {
  double loss = 0;  // Weighted.
  double weight = 0;
  double tokens = 0;
  bool interrupted = false;
};

// `error`, with the `count` batches from `first` on that it came in, all from 0.
Error Located(const Error& error, int64_t epoch, int64_t first, int64_t count,
              absl::Span<const Part> parts) {
  constexpr size_t kShown = 64;
  std::vector<int64_t> examples;
  for (const Part& part : parts)
    std::ranges::copy(part.batch.indices, std::back_inserter(examples));
  return Error{Text(error.what(), " (in epoch ", epoch + 1, ", ",
                    count > 1 ? Text("batches ", first + 1, " to ") : "batch ", first + count,
                    examples.empty() ? "" : ", on examples ",
                    absl::StrJoin(absl::MakeSpan(examples).subspan(0, kShown), " "),
                    examples.size() > kShown ? " ...)" : ")")};
}

}  // namespace

// One call of `Run`.
class Trainer::Loop {
 public:
  Loop(Trainer& trainer, const Stages& stages, Replicas& replicas)
      : trainer_(trainer),
        options_(trainer.options_),
        optimizer_(trainer.optimizer_),
        stages_(stages),
        replicas_(replicas),
        base_rate_(optimizer_.learning_rate()),
        updates_an_epoch_(Updates(std::ssize(BatchesOf(0)))),
        side_effects_(optimizer_.parameters(), options_.others),
        files_(options_, optimizer_, side_effects_, replicas,
               internal::RunSettings(options_, optimizer_, trainer.lengths_, trainer.score_name_,
                                     trainer.better_, updates_an_epoch_ * options_.epochs),
               trainer.score_name_),
        state_(files_.Open()),
        best_(trainer.better_),
        plateau_(trainer.better_, options_.plateau.value_or(PlateauOptions{.factor = 1})),
        bar_(updates_an_epoch_ * options_.epochs,
             {.done = epoch() * updates_an_epoch_ + Updates(state_.batch)}),
        checkpointer_(files_, state_, optimizer_.parameters(), side_effects_, interrupt_.get()) {
    for (const EpochSummary& past : state_.epochs) Judge(past.score);
    if (!state_.carried.empty()) trainer.carried_ = state_.carried[replicas.rank()];
  }

  TrainResult Run() {
    replicas_.Synchronize(optimizer_.parameters());
    while (!Finished()) EndEpoch(TrainEpoch());
    if (!state_.best.empty()) {
      internal::ThrowIfFailed(
          internal::Guard("Trainer", [&] { side_effects_.Restore(state_.best_side_effects); }));
      internal::ThrowIfFailed(optimizer_.parameters().Load(state_.best, {.strict = false}));
    }
    if (!saved_best_) files_.SaveModel();
    const int64_t best_epoch = epoch() - 1 - best_.stale();
    if (trainer_.score_) {
      Log(absl::StrFormat("%skeeping epoch %d, with %s %.5g",
                          epoch() < options_.epochs ? "stopping early; " : "", best_epoch + 1,
                          trainer_.score_name_, best_.best()));
    }
    if (replicas_.size() > 1 && updates_ > 0) {
      Log(Text("rank 0 of ", replicas_.size(), " sent ", replicas_.gradient_bytes() / updates_,
               " bytes of gradients a step"));
    }
    StopIfInterrupted();
    return {state_.epochs, best_epoch};
  }

 private:
  int64_t epoch() const { return std::ssize(state_.epochs); }
  int64_t Updates(int64_t batches) const {
    return batches / options_.accumulate + (batches % options_.accumulate != 0 ? 1 : 0);
  }
  bool Finished() const {
    return epoch() >= options_.epochs ||
           (options_.patience > 0 && best_.stale() >= options_.patience);
  }
  void Log(const std::string& line) {
    if (replicas_.rank() == 0) bar_.Log(line);
  }

  Batches BatchesOf(int64_t epoch) const {
    return MakeBatches(trainer_.lengths_,
                       {options_.batch_size, options_.max_tokens, options_.shuffle, options_.bucket,
                        options_.seed, epoch});
  }

  // The parts of the update that starts at batch `first`.
  std::vector<Part> Prepare(const Batches& batches, int64_t epoch, int64_t first) const {
    std::vector<Part> parts;
    for (int64_t i = first; i < std::ssize(batches) && i - first < options_.accumulate; ++i) {
      const Batch batch = {
          replicas_.Share(batches[i], trainer_.lengths_), epoch, i,
          Random(options_.seed).Split("batch").Split(epoch).Split(i).Split(replicas_.rank())};
      double tokens = 0;
      for (const int64_t index : batch.indices)
        tokens += static_cast<double>(trainer_.lengths_[index]);
      const double weight =
          options_.loss_per_example ? static_cast<double>(batch.indices.size()) : tokens;
      if (weight == 0) continue;
      // Any thread may be the one to prepare it.
      const internal::RandomScope threads_own;
      SetRandomState({.seed = batch.random.Split("prepare").Bits(0)});
      parts.push_back({batch, tokens, weight, stages_(batch)});
    }
    return parts;
  }

  // The gradients of one update, of which `parts` are this rank's.
  Gradients Differentiate(const std::vector<Part>& parts, Totals& totals) {
    for (const Part& part : parts) totals.weight += part.weight;
    Gradients gradients;
    for (const Part& part : parts) {
      // Drawn from the position, so that no rank's dropout depends on where a run was resumed.
      SetRandomState({.seed = part.batch.random.Split("ops").Bits(0)});
      try {
        Tape tape({.check_finite = options_.check_finite});
        const Tensor loss = part.loss();
        Require(loss.defined() && loss.size() == 1, "Trainer",
                "the loss must be one number, such as a Mean, but its shape is ", loss.shape());
        gradients += tape.Backward(
            loss, Tensor::Full(loss.shape(), part.weight / totals.weight, loss.dtype()));
        totals.loss += part.weight * internal::WithFloat(loss.dtype(), [&]<class T>() {
                         return double{loss.Item<T>()};
                       });
      } catch (const StatusError&) {
        throw;
      } catch (const Error& error) {
        throw Located(error, epoch(), part.batch.number, 1, {&part, 1});
      }
      totals.tokens += part.tokens;
    }
    replicas_.Average(optimizer_.parameters(), gradients, totals.weight);
    if (replicas_.size() > 1 && !internal::OuterStatistics(optimizer_.parameters()).empty()) {
      Gradients none;
      replicas_.Average(optimizer_.parameters().root(), none, totals.weight);
    }
    for (const Parameter& parameter : optimizer_.parameters().All()) {
      internal::CountInNorm(gradients, parameter);
      trained_ |= gradients.Find(parameter) != nullptr;
    }
    if (options_.clip_norm > 0) gradients.ClipNorm(options_.clip_norm);
    return gradients;
  }

  // Takes one step on the next `batches` batches. Returns the sums over all ranks.
  Totals Update(const std::vector<Part>& parts, int64_t batches) {
    Totals own;
    Gradients gradients;
    side_effects_.Watch(/*training=*/true, [&] { gradients = Differentiate(parts, own); });
    const std::vector<double> sums =
        replicas_.Sum({own.loss, own.weight, own.tokens, Interrupted(), Carries()});
    const Totals all = {sums[0], sums[1], sums[2], sums[3] > 0};
    std::vector<TensorMap> carried = Carried(sums[4]);

    const std::unique_lock lock = checkpointer_.Hold();
    try {
      optimizer_.Step(gradients);
    } catch (const Error& error) {
      throw Located(error, epoch(), state_.batch, batches, parts);
    }
    ++updates_;
    state_.batch += batches;
    state_.loss += all.loss;
    state_.weight += all.weight;
    checkpointer_.Settle(std::move(carried));
    return all;
  }

  // As numbers, to be summed over the ranks.
  double Interrupted() const { return interrupt_ && interrupt_->requested() ? 1 : 0; }
  double Carries() const { return trainer_.carried_.empty() || options_.model.empty() ? 0 : 1; }

  // `carriers` is the sum of `Carries`.
  std::vector<TensorMap> Carried(double carriers) const {
    if (carriers == 0) return {};
    return internal::GatherCarried(trainer_.carried_, replicas_);
  }

  // With a token budget epochs differ a little in length; each counts as long as the first.
  void SetRate(int64_t batches) {
    const int64_t update = std::min(Updates(state_.batch), Updates(batches) - 1);
    const int64_t within = update * updates_an_epoch_ / Updates(batches);
    const double factor = options_.schedule
                              ? options_.schedule(epoch() * updates_an_epoch_ + within,
                                                  options_.epochs * updates_an_epoch_)
                              : 1;
    const std::unique_lock lock = checkpointer_.Hold();
    optimizer_.SetLearningRate(base_rate_ * plateau_.factor() * factor);
  }

  EpochSummary TrainEpoch() {
    KeepBest();
    const Batches batches = BatchesOf(epoch());
    const int64_t count = std::ssize(batches);
    Require(state_.batch <= count, "Trainer", "the checkpoint is at batch ", state_.batch, " of ",
            count);
    Prefetch<std::vector<Part>> updates(
        Updates(count - state_.batch), [&, epoch = epoch(), first = state_.batch](int64_t i) {
          return Prepare(batches, epoch, first + i * options_.accumulate);
        });
    bar_.SetLabel(Text("epoch ", epoch() + 1, '/', options_.epochs));
    const double started = Now();
    double saved = started;
    double tokens = 0;
    const bool whole = state_.batch == 0;
    if (state_.batch == count) SetRate(count);  // It was cut short in validation.
    while (state_.batch < count) {
      SetRate(count);
      const int64_t taken = std::min(options_.accumulate, count - state_.batch);
      const Totals all = Update(updates.Next(), taken);
      tokens += all.tokens;
      if (replicas_.rank() == 0) {
        bar_.Advance(all.loss / std::max(all.weight, 1.0), std::llround(all.tokens));
      }
      // The epoch's own checkpoint comes next, but validation may take a while.
      const bool last = state_.batch == count;
      if (all.interrupted || (!last && Now() - saved >= options_.checkpoint_seconds)) {
        const std::unique_lock lock = checkpointer_.Hold();
        checkpointer_.Save();
        saved = Now();
      }
      if (all.interrupted && !last) Stop();
    }
    Require(trained_ || !whole || state_.weight == 0, "Trainer",
            "none of the optimiser's parameters got a gradient in epoch ", epoch() + 1,
            "; they are frozen, or the loss does not use them");
    return {state_.loss / std::max(state_.weight, 1.0), NAN, optimizer_.learning_rate(),
            std::round(tokens / (Now() - started))};
  }

  bool Judge(double score) {
    if (!trainer_.score_) return true;
    plateau_.Observe(score);
    return best_.Observe(score);
  }

  void EndEpoch(EpochSummary summary) {
    std::string line =
        absl::StrFormat("epoch %d/%d  loss %.4f", epoch() + 1, options_.epochs, summary.loss);
    if (trainer_.score_) {
      // Rank 0's score decides, so that all stop together.
      double own = 0;
      side_effects_.Watch(/*training=*/false, [&] { own = trainer_.score_(); });
      summary.score = replicas_.Sum({replicas_.rank() == 0 ? own : 0})[0];
      absl::StrAppendFormat(&line, "  %s %.5g", trainer_.score_name_, summary.score);
    }
    const bool improved = Judge(summary.score);
    std::vector<TensorMap> carried = Carried(replicas_.Sum({Carries()})[0]);
    std::unique_lock lock = checkpointer_.Hold();
    state_.epochs.push_back(summary);
    state_.batch = 0;
    state_.loss = state_.weight = 0;
    state_.finished = Finished();
    if (improved) {
      state_.best.clear();
      state_.best_side_effects.clear();
      files_.SaveModel();
      saved_best_ = true;
    }
    checkpointer_.Settle(std::move(carried));
    checkpointer_.Save();
    lock.unlock();
    if (const absl::Status curves = files_.SaveCurves(state_); !curves.ok()) {
      LogWarning(Text(curves.message(), "; training goes on without the curves"));
    }
    Log(absl::StrFormat("%s  %.0f tokens/s  after %s", line, summary.tokens_per_second,
                        internal::Duration(Now() - started_)));
    if (!state_.finished) StopIfInterrupted();
  }

  void StopIfInterrupted() {
    if (replicas_.Sum({Interrupted()})[0] > 0) Stop();
  }

  [[noreturn]] void Stop() {
    replicas_.Sum({0});  // No rank may end the run while rank 0 is still writing.
    const std::string& path = files_.checkpoint_path();
    throw StatusError(absl::CancelledError(
        path.empty() ? "interrupted" : "interrupted; the run can be resumed from " + path));
  }

  // Called when the parameters are about to change.
  void KeepBest() {
    if (!trainer_.score_ || epoch() == 0 || !state_.best.empty()) return;
    const Parameters& parameters = optimizer_.parameters();
    const std::unique_lock lock = checkpointer_.Hold();
    state_.best_side_effects = side_effects_.ToTensors();
    state_.best = parameters.ToTensors();
    std::erase_if(state_.best, [&](const auto& entry) {
      const Parameter parameter = parameters.Get(entry.first);
      return parameter.frozen() && !parameter.is_statistic();
    });
  }

  Trainer& trainer_;
  const TrainOptions& options_;
  Optimizer& optimizer_;
  const Stages& stages_;
  Replicas& replicas_;
  const double base_rate_;
  const int64_t updates_an_epoch_;
  const double started_ = Now();
  const std::unique_ptr<InterruptGuard> interrupt_ =
      options_.model.empty() ? nullptr : std::make_unique<InterruptGuard>();
  internal::SideEffects side_effects_;
  internal::RunFiles files_;
  internal::RunState state_;
  BestScore best_;
  Plateau plateau_;
  ProgressBar bar_;
  internal::Checkpointer checkpointer_;
  int64_t updates_ = 0;
  bool trained_ = false;  // Whether any parameter of the optimiser has had a gradient.
  bool saved_best_ = false;
};

Trainer::Trainer(Optimizer& optimizer, std::vector<int64_t> lengths, TrainOptions options)
    : optimizer_(optimizer), lengths_(std::move(lengths)), options_(std::move(options)) {
  Require(!lengths_.empty(), "Trainer", "there are no training examples");
  Require(options_.epochs > 0 && options_.epochs <= INT32_MAX, "Trainer", "there cannot be ",
          options_.epochs, " epochs");
  Require(options_.accumulate > 0, "Trainer", "accumulate must be positive, not ",
          options_.accumulate);
  Require(options_.clip_norm >= 0 && options_.patience >= 0, "Trainer", "clip_norm ",
          options_.clip_norm, " or patience ", options_.patience, " is negative");
  Require(!options_.resume || !options_.model.empty(), "Trainer",
          "resume needs a model path, beside which the checkpoint lies");
  if (options_.precision) optimizer_.parameters().SetPrecision(*options_.precision);
  if (!options_.function.defined()) return;
  const std::vector<Parameter> saved = options_.function.parameters().All();
  for (const Parameter& parameter : optimizer_.parameters().All()) {
    Require(std::ranges::find(saved, parameter) != saved.end(), "Trainer",
            "the function was not compiled with the optimiser's ", parameter.name());
  }
}

void Trainer::Validate(std::string name, Better better, std::function<double()> score) {
  Require(!name.empty() && score != nullptr, "Trainer::Validate", "needs a name and a function");
  score_name_ = std::move(name);
  better_ = better;
  score_ = std::move(score);
}

absl::StatusOr<TrainResult> Trainer::Run(const std::function<Tensor(const Batch&)>& loss) {
  return Run([](const Batch& batch) { return batch; }, loss);
}

absl::StatusOr<TrainResult> Trainer::RunStaged(const Stages& stages) {
  Require(score_ || (options_.patience == 0 && !options_.plateau), "Trainer",
          "patience and plateau need a score; call Validate first");
  const absl::Cleanup restore = [this, rate = optimizer_.learning_rate()] {
    optimizer_.SetLearningRate(rate);
  };
  Replicas alone;
  try {
    return Loop(*this, stages, options_.replicas != nullptr ? *options_.replicas : alone).Run();
  } catch (const StatusError& error) {
    return error.status();
  }
}

}  // namespace lode
