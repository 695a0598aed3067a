#include "lode/train/optimizer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "lode/data/input.h"
#include "lode/framework/float_mode.h"
#include "lode/framework/log.h"
#include "lode/framework/threads.h"
#include "lode/ops/simd/update.h"
#include "lode/train/optimizer_access.h"

namespace lode {

using internal::Access;
using internal::Exactly;
using internal::OptimizerAccess;
using internal::Require;
using internal::simd::UpdateRule;

namespace {

constexpr int64_t kPieceSize = 4096;
// A writer holds its parameter's lock, and ThreadSanitizer follows at most 64 on a thread.
constexpr size_t kMostWriters = 48;

// What is kept for one parameter. The averages are made by its first step.
struct Slot {
  Parameter parameter;
  double rate_factor = 1;
  int64_t steps = 0;
  Tensor mean;
  Tensor square;

  std::string FactorKey() const { return "rate factor of " + parameter.name(); }
};

// One parameter's part in a step.
struct Job {
  Slot* slot;
  Gradient gradient;
};

// Elements [begin, end) of a job's gradient; whole rows, if it is sparse.
struct Piece {
  size_t job;
  int64_t begin;
  int64_t end;
};

std::vector<Piece> CutIntoPieces(absl::Span<const Job> jobs) {
  std::vector<Piece> pieces;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Gradient& gradient = jobs[i].gradient;
    const int64_t size = gradient.values.size();
    if (size == 0) continue;
    const int64_t unit = gradient.sparse() ? gradient.values.shape().cols() : 1;
    const int64_t stride = std::max<int64_t>(kPieceSize / unit, 1) * unit;
    for (int64_t at = 0; at < size; at += stride) {
      pieces.push_back({i, at, std::min(size, at + stride)});
    }
  }
  return pieces;
}

// Calls `body(piece)` for each piece of the jobs, in parallel if they have enough elements.
template <class Body>
void ForPieces(absl::Span<const Job> jobs, int64_t cycles_for_four, const Body& body) {
  const std::vector<Piece> pieces = CutIntoPieces(jobs);
  if (pieces.empty()) return;
  int64_t elements = 0;
  for (const Job& job : jobs) elements += job.gradient.values.size();
  ParallelForEach(std::ssize(pieces), elements / std::ssize(pieces) * cycles_for_four / 4,
                  [&](int64_t i) { body(pieces[i]); });
}

template <class T>
void RequireFinite(std::string_view who, absl::Span<const Job> jobs) {
  ForPieces(jobs, /*cycles_for_four=*/2, [&](const Piece& piece) {
    const auto [job, begin, end] = piece;
    Require(
        internal::simd::AllFinite(Access::Data<T>(jobs[job].gradient.values) + begin, end - begin),
        who, "the gradient of ", jobs[job].slot->parameter.name(),
        " is NaN or infinite, so nothing was changed; a tape with check_finite finds the cause");
  });
}

// A job's parameter and averages, open for writing. Pinned rows are put back when it closes.
template <class T>
class Target {
 public:
  Target(const Job& job, const UpdateRule& rule)
      : job_(job),
        rule_(rule),
        width_(job.slot->parameter.shape().cols()),
        pinned_(job.slot->parameter.pinned_rows()),
        mean_(Average(job.slot->mean, rule.has_mean())),
        square_(Average(job.slot->square, rule.has_square())),
        writer_(job.slot->parameter) {
    for (const int64_t row : pinned_) kept_.insert(kept_.end(), Row(row), Row(row + 1));
  }
  ~Target() {
    for (int64_t i = 0; i < std::ssize(pinned_); ++i) {
      std::copy_n(kept_.data() + i * width_, width_, Row(pinned_[i]));
    }
  }

  void Update(int64_t begin, int64_t end) const {
    if (!job_.gradient.sparse()) return Run(begin, begin, end - begin);
    const int64_t* rows = Access::Data<int64_t>(job_.gradient.rows);
    for (int64_t at = begin; at < end; at += width_) Run(at, rows[at / width_] * width_, width_);
  }

 private:
  T* Row(int64_t row) const { return writer_.data<T>() + row * width_; }

  T* Average(Tensor& average, bool needed) const {
    if (!needed) return nullptr;
    if (!average.defined()) average = Tensor::Zeros(job_.slot->parameter.shape(), kDTypeOf<T>);
    return Access::Own<T>(average);
  }

  void Run(int64_t from, int64_t to, int64_t count) const {
    internal::simd::Update<T>(rule_, Access::Data<T>(job_.gradient.values) + from,
                              writer_.data<T>() + to, mean_ ? mean_ + to : nullptr,
                              square_ ? square_ + to : nullptr, count);
  }

  const Job& job_;
  UpdateRule rule_;
  int64_t width_;
  std::vector<int64_t> pinned_;
  std::vector<T> kept_;
  T* mean_;
  T* square_;
  internal::ParameterWriter writer_;
};

void RequireRate(std::string_view who, std::string_view name, double value) {
  Require(value >= 0 && std::isfinite(value), who, name, " must be finite and at least 0, not ",
          value);
}

void RequireFraction(std::string_view who, std::string_view name, double value) {
  Require(value >= 0 && value < 1, who, name, " must be at least 0 and below 1, not ", value);
}

template <class Options>
UpdateRule AdamRule(std::string_view who, const Options& options, double l2) {
  RequireFraction(who, "beta1", options.beta1);
  RequireFraction(who, "beta2", options.beta2);
  return {.kind = UpdateRule::kAdam,
          .rate = options.learning_rate,
          .l2 = l2,
          .momentum = options.beta1,
          .keep = options.beta2,
          .gain = 1 - options.beta2,
          .epsilon = options.epsilon};
}

}  // namespace

struct Optimizer::State {
  std::string_view name;
  Parameters parameters;
  UpdateRule rule;
  bool dense_updates;
  double decoupled_decay;
  std::vector<Slot> slots;
  bool stepped = false;

  // A set of parameters only ever grows at its end.
  std::vector<Slot>& Slots() {
    const std::vector<Parameter> all = parameters.All();
    while (slots.size() < all.size()) slots.push_back({all[slots.size()]});
    return slots;
  }

  UpdateRule NextRule(const Slot& slot) const {
    UpdateRule next = rule;
    next.rate *= slot.rate_factor;
    next.shrink = 1 - next.rate * decoupled_decay;
    if (rule.kind == UpdateRule::kAdam) {
      const auto step = static_cast<double>(slot.steps + 1);
      next.rate /= 1 - std::pow(rule.momentum, step);
      next.root_scale = 1 / std::sqrt(1 - std::pow(rule.keep, step));
    }
    return next;
  }

  template <class T>
  void Update(absl::Span<const Job> jobs) const {
    std::vector<std::unique_ptr<Target<T>>> targets;
    for (const Job& job : jobs) {
      targets.push_back(std::make_unique<Target<T>>(job, NextRule(*job.slot)));
    }
    ForPieces(jobs, /*cycles_for_four=*/8,
              [&](const Piece& piece) { targets[piece.job]->Update(piece.begin, piece.end); });
    for (const Job& job : jobs) ++job.slot->steps;
  }
};

Optimizer::Optimizer(std::string_view name, Parameters parameters, const UpdateRule& rule,
                     bool dense_updates, double decoupled_decay)
    : state_(new State{name, std::move(parameters), rule, dense_updates, decoupled_decay}) {
  RequireRate(name, "learning_rate", rule.rate);
  RequireRate(name, "weight_decay", rule.l2 + decoupled_decay);
  RequireFraction(name, "momentum", rule.momentum);
  Require(!rule.has_square() || rule.epsilon > 0, name, "epsilon must be positive, not ",
          rule.epsilon);
}

Optimizer::Optimizer(Optimizer&& other) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&& other) noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::Step(const Gradients& gradients) {
  Require(!state_->Slots().empty(), state_->name, "the scope \"", parameters().scope(),
          "\" has no parameters to train");
  std::vector<Job> jobs;
  for (Slot& slot : state_->slots) {
    const Gradient* found = slot.parameter.frozen() ? nullptr : gradients.Find(slot.parameter);
    if (found == nullptr) continue;
    const bool spread = found->sparse() && state_->dense_updates;
    jobs.push_back({&slot, spread ? Gradient{gradients[slot.parameter]} : *found});
  }
  if (!std::exchange(state_->stepped, true) && jobs.empty()) {
    LogWarning(internal::Text(state_->name,
                              ": none of its parameters has a gradient, so this step "
                              "trains nothing; they are frozen, or the loss does not use them"));
  }
  const internal::FloatMode mode;
  internal::WithFloat(parameters().dtype(), [&]<class T>() {
    RequireFinite<T>(state_->name, jobs);
    for (size_t first = 0; first < jobs.size(); first += kMostWriters) {
      state_->Update<T>(absl::MakeConstSpan(jobs).subspan(first, kMostWriters));
    }
  });
}

double Optimizer::learning_rate() const { return state_->rule.rate; }

void Optimizer::SetLearningRate(double rate) {
  RequireRate(state_->name, "the learning rate", rate);
  state_->rule.rate = rate;
}

void Optimizer::SetRateFactor(const Parameters& scope, double factor) {
  RequireRate(state_->name, "a rate factor", factor);
  const std::vector<Parameter> chosen = scope.All();
  bool any = false;
  for (Slot& slot : state_->Slots()) {
    if (std::ranges::find(chosen, slot.parameter) == chosen.end()) continue;
    slot.rate_factor = factor;
    any = true;
  }
  Require(any, state_->name, "the scope \"", scope.scope(), "\" has none of its parameters");
}

const Parameters& Optimizer::parameters() const { return state_->parameters; }

TensorMap Optimizer::ToTensors() const {
  TensorMap tensors;
  tensors.metadata["kind"] = state_->name;
  for (const Slot& slot : state_->slots) {
    if (slot.steps == 0) continue;
    const std::string& name = slot.parameter.name();
    tensors[name + ".steps"] = Tensor::From<int64_t>({slot.steps}, {});
    if (slot.mean.defined()) tensors[name + ".mean"] = slot.mean;
    if (slot.square.defined()) tensors[name + ".square"] = slot.square;
  }
  return tensors;
}

absl::Status Optimizer::Load(const TensorMap& tensors) {
  return internal::Guard(state_->name, [&] {
    const auto kind = tensors.metadata.find("kind");
    if (kind == tensors.metadata.end() || kind->second != state_->name) {
      internal::Refuse("the state is not that of this kind of optimiser");
    }
    TensorMap left = tensors;
    const auto take = [&](const std::string& name, const Shape& shape, DType dtype) {
      const Tensor found = left.at(name);
      left.erase(name);
      if (found.shape() != shape || found.dtype() != dtype) {
        internal::Refuse(name, " is ", found.dtype(), ' ', found.shape(), ", not ", dtype, ' ',
                         shape);
      }
      return found;
    };
    std::vector<Slot> slots;
    for (const Slot& old : state_->Slots()) {
      Slot& slot = slots.emplace_back(Slot{old.parameter, old.rate_factor});
      const Parameter& of = slot.parameter;
      if (!left.contains(of.name() + ".steps")) continue;
      slot.steps = take(of.name() + ".steps", {}, DType::kInt64).Item<int64_t>();
      if (slot.steps <= 0 || slot.steps > INT64_MAX / 2) {
        internal::Refuse(of.name(), " cannot have taken ", slot.steps, " steps");
      }
      const UpdateRule& rule = state_->rule;
      if (rule.has_mean()) slot.mean = take(of.name() + ".mean", of.shape(), of.dtype());
      if (rule.has_square()) slot.square = take(of.name() + ".square", of.shape(), of.dtype());
    }
    if (!left.empty()) internal::Refuse("unexpected: ", internal::Quoted(left.begin()->first));
    state_->slots = std::move(slots);
  });
}

std::string internal::Exactly(double value) {
  std::array<char, 32> text = {};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

Metadata OptimizerAccess::Options(const Optimizer& optimizer) {
  const Optimizer::State& state = *optimizer.state_;
  const UpdateRule& rule = state.rule;
  const bool adam = rule.kind == UpdateRule::kAdam;
  return {{"optimiser", std::string(state.name)},
          {adam ? "beta1" : "momentum", Exactly(rule.momentum)},
          {adam ? "beta2" : "alpha", Exactly(rule.keep)},
          {"epsilon", Exactly(rule.epsilon)},
          {"nesterov", rule.nesterov ? "true" : "false"},
          {"weight_decay", Exactly(rule.l2 + state.decoupled_decay)},
          {"dense_updates", state.dense_updates ? "true" : "false"}};
}

Metadata OptimizerAccess::Rates(const Optimizer& optimizer) {
  Metadata rates = {{kRateKey, Exactly(optimizer.learning_rate())}};
  for (const Slot& slot : optimizer.state_->slots) {
    if (slot.rate_factor != 1) rates[slot.FactorKey()] = Exactly(slot.rate_factor);
  }
  return rates;
}

absl::Status OptimizerAccess::LoadWithRates(Optimizer& optimizer, const TensorMap& tensors) {
  if (!tensors.metadata.contains(kRateKey)) return optimizer.Load(tensors);
  const auto rate = [&](const std::string& key) -> std::optional<double> {
    const auto found = tensors.metadata.find(key);
    if (found == tensors.metadata.end()) return std::nullopt;
    double value = 0;
    if (!absl::SimpleAtod(found->second, &value) || !std::isfinite(value) || value < 0) {
      Refuse("the ", key, " cannot be ", Quoted(found->second));
    }
    return value;
  };
  Optimizer::State next = *optimizer.state_;
  absl::Status status = Guard(next.name, [&] {
    next.rule.rate = rate(kRateKey).value_or(0);
    for (Slot& slot : next.Slots()) slot.rate_factor = rate(slot.FactorKey()).value_or(1);
  });
  if (!status.ok()) return status;
  std::swap(*optimizer.state_, next);
  status = optimizer.Load(tensors);
  if (!status.ok()) std::swap(*optimizer.state_, next);
  return status;
}

int64_t OptimizerAccess::StateCount(const Optimizer& optimizer) {
  const UpdateRule& rule = optimizer.state_->rule;
  return (rule.has_mean() ? 1 : 0) + (rule.has_square() ? 1 : 0);
}

Sgd::Sgd(Parameters parameters, const SgdOptions& options)
    : Optimizer("Sgd", std::move(parameters),
                {.rate = options.learning_rate,
                 .l2 = options.weight_decay,
                 .momentum = options.momentum,
                 .nesterov = options.nesterov},
                options.dense_updates) {
  Require(!options.nesterov || options.momentum > 0, "Sgd", "nesterov needs some momentum");
}

Adam::Adam(Parameters parameters, const AdamOptions& options)
    : Optimizer("Adam", std::move(parameters), AdamRule("Adam", options, options.weight_decay),
                options.dense_updates) {}

AdamW::AdamW(Parameters parameters, const AdamWOptions& options)
    : Optimizer("AdamW", std::move(parameters), AdamRule("AdamW", options, 0),
                options.dense_updates, options.weight_decay) {}

Adagrad::Adagrad(Parameters parameters, const AdagradOptions& options)
    : Optimizer("Adagrad", std::move(parameters),
                {.kind = UpdateRule::kScaled,
                 .rate = options.learning_rate,
                 .l2 = options.weight_decay,
                 .keep = 1,
                 .gain = 1,
                 .epsilon = options.epsilon},
                options.dense_updates) {}

RmsProp::RmsProp(Parameters parameters, const RmsPropOptions& options)
    : Optimizer("RmsProp", std::move(parameters),
                {.kind = UpdateRule::kScaled,
                 .rate = options.learning_rate,
                 .l2 = options.weight_decay,
                 .momentum = options.momentum,
                 .keep = options.alpha,
                 .gain = 1 - options.alpha,
                 .epsilon = options.epsilon},
                options.dense_updates) {
  RequireFraction("RmsProp", "alpha", options.alpha);
}

}  // namespace lode
