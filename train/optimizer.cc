#include "lode/train/optimizer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "lode/data/internal/input.h"
#include "lode/framework/log.h"
#include "lode/train/internal/method.h"
#include "lode/train/internal/optimizer_access.h"

namespace lode {

using internal::OptimizerAccess;
using internal::Require;
using internal::Slot;
using internal::Text;
using internal::UpdateJob;

namespace {

void RequireRate(std::string_view who, std::string_view name, double value) {
  Require(value >= 0 && std::isfinite(value), who, name, " must be finite and at least 0, not ",
          value);
}

std::string FactorKey(const Slot& slot) { return "rate factor of " + slot.parameter.name(); }
std::string DecayKey(const Slot& slot) { return "weight decay of " + slot.parameter.name(); }

}  // namespace

struct Optimizer::State : internal::Method {
  Parameters parameters;
  std::vector<Slot> slots;
  bool stepped = false;

  // A set of parameters only ever grows at its end.
  std::vector<Slot>& Slots() {
    const std::vector<Parameter> all = parameters.All();
    while (slots.size() < all.size()) slots.push_back({all[slots.size()]});
    return slots;
  }

  Slot& SlotOf(const Parameter& parameter) {
    const auto found = std::ranges::find(Slots(), parameter, &Slot::parameter);
    Require(found != slots.end(), name, parameter.name(), " is not one of its parameters");
    return *found;
  }

  std::vector<Slot*> SlotsIn(const Parameters& scope) {
    const std::vector<Parameter> chosen = scope.All();
    std::vector<Slot*> found;
    for (Slot& slot : Slots()) {
      if (std::ranges::find(chosen, slot.parameter) != chosen.end()) found.push_back(&slot);
    }
    Require(!found.empty(), name, "the scope \"", scope.scope(), "\" has none of its parameters");
    return found;
  }
};

Optimizer::Optimizer(Parameters parameters, internal::Method method)
    : state_(new State{std::move(method), std::move(parameters)}) {
  RequireRate(state_->name, "learning_rate", state_->learning_rate);
  RequireRate(state_->name, "weight_decay", state_->weight_decay);
}

Optimizer::Optimizer(Optimizer&& other) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&& other) noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::Step(const Gradients& gradients) {
  Require(!state_->Slots().empty(), state_->name, "the scope \"", parameters().scope(),
          "\" has no parameters to train");
  std::vector<UpdateJob> jobs;
  for (Slot& slot : state_->slots) {
    const Gradient* found = slot.parameter.frozen() ? nullptr : gradients.Find(slot.parameter);
    if (found == nullptr) continue;
    const bool spread = found->sparse() && state_->dense_updates;
    jobs.push_back({&slot, spread ? Gradient{gradients[slot.parameter]} : *found});
  }
  if (!std::exchange(state_->stepped, true) && jobs.empty()) {
    LogWarning(Text(state_->name,
                    ": none of its parameters has a gradient, so this step "
                    "trains nothing; they are frozen, or the loss does not use them"));
  }
  internal::RequireFiniteGradients(state_->name, jobs);
  for (UpdateJob& job : jobs) {
    Slot& slot = *job.slot;
    while (slot.state.size() < state_->state.size()) {
      slot.state.push_back(Tensor::Zeros(slot.parameter.shape(), slot.parameter.dtype()));
    }
    state_->plan(job, learning_rate() * slot.rate_factor,
                 slot.weight_decay.value_or(state_->weight_decay));
  }
  for (const UpdateJob& job : jobs) internal::AssignmentWatch::Note(job.slot->parameter);
  internal::WriteUpdates(jobs);
}

double Optimizer::learning_rate() const { return state_->learning_rate; }

void Optimizer::SetLearningRate(double rate) {
  RequireRate(state_->name, "the learning rate", rate);
  state_->learning_rate = rate;
}

void Optimizer::SetRateFactor(const Parameters& scope, double factor) {
  RequireRate(state_->name, "a rate factor", factor);
  for (Slot* slot : state_->SlotsIn(scope)) slot->rate_factor = factor;
}

void Optimizer::SetRateFactor(const Parameter& parameter, double factor) {
  RequireRate(state_->name, "a rate factor", factor);
  state_->SlotOf(parameter).rate_factor = factor;
}

void Optimizer::SetWeightDecay(const Parameters& scope, double weight_decay) {
  RequireRate(state_->name, "a weight decay", weight_decay);
  for (Slot* slot : state_->SlotsIn(scope)) slot->weight_decay = weight_decay;
}

void Optimizer::SetWeightDecay(const Parameter& parameter, double weight_decay) {
  RequireRate(state_->name, "a weight decay", weight_decay);
  state_->SlotOf(parameter).weight_decay = weight_decay;
}

const Parameters& Optimizer::parameters() const { return state_->parameters; }

TensorMap Optimizer::ToTensors() const {
  TensorMap tensors;
  tensors.metadata["kind"] = state_->name;
  for (const Slot& slot : state_->slots) {
    if (slot.steps == 0) continue;
    const std::string& name = slot.parameter.name();
    tensors[name + ".steps"] = Tensor::From<int64_t>({slot.steps}, {});
    for (size_t i = 0; i < slot.state.size(); ++i) {
      tensors[name + '.' + state_->state[i]] = slot.state[i];
    }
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
      Slot& slot = slots.emplace_back(Slot{old.parameter, old.rate_factor, old.weight_decay});
      const Parameter& of = slot.parameter;
      if (!left.contains(of.name() + ".steps")) continue;
      slot.steps = take(of.name() + ".steps", {}, DType::kInt64).Item<int64_t>();
      if (slot.steps <= 0 || slot.steps > INT64_MAX / 2) {
        internal::Refuse(of.name(), " cannot have taken ", slot.steps, " steps");
      }
      for (const std::string& part : state_->state) {
        slot.state.push_back(take(of.name() + '.' + part, of.shape(), of.dtype()));
      }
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
  const Method& method = *optimizer.state_;
  Metadata options = method.options;
  options["optimiser"] = method.name;
  options["weight_decay"] = Exactly(method.weight_decay);
  options["dense_updates"] = method.dense_updates ? "true" : "false";
  return options;
}

Metadata OptimizerAccess::Rates(const Optimizer& optimizer) {
  Metadata rates = {{kRateKey, Exactly(optimizer.learning_rate())}};
  for (const Slot& slot : optimizer.state_->slots) {
    if (slot.rate_factor != 1) rates[FactorKey(slot)] = Exactly(slot.rate_factor);
    if (slot.weight_decay) rates[DecayKey(slot)] = Exactly(*slot.weight_decay);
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
    next.learning_rate = rate(kRateKey).value_or(0);
    for (Slot& slot : next.Slots()) {
      slot.rate_factor = rate(FactorKey(slot)).value_or(1);
      slot.weight_decay = rate(DecayKey(slot));
    }
  });
  if (!status.ok()) return status;
  std::swap(*optimizer.state_, next);
  status = optimizer.Load(tensors);
  if (!status.ok()) std::swap(*optimizer.state_, next);
  return status;
}

int64_t OptimizerAccess::StateCount(const Optimizer& optimizer) {
  return std::ssize(optimizer.state_->state);
}

}  // namespace lode
