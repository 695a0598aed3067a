// The kinds of optimiser.
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lode/autograd/tape.h"
#include "lode/ops/gather.h"
#include "lode/train/internal/method.h"
#include "lode/train/internal/optimizer_access.h"
#include "lode/train/optimizer.h"

namespace lode {
namespace {

using internal::Exactly;
using internal::Method;
using internal::Require;
using internal::UpdateJob;
using internal::simd::UpdateRule;

void RequireFraction(std::string_view who, std::string_view name, double value) {
  Require(value >= 0 && value < 1, who, name, " must be at least 0 and below 1, not ", value);
}

// Weight decay is added to the gradient, unless it is `decoupled`.
template <class Options>
Method BuiltIn(const char* name, const Options& options, const UpdateRule& rule,
               bool decoupled = false) {
  RequireFraction(name, "momentum", rule.momentum);
  Require(!rule.has_square() || rule.epsilon > 0, name, "epsilon must be positive, not ",
          rule.epsilon);
  const bool adam = rule.kind == UpdateRule::kAdam;
  Method method = {name, options.learning_rate, options.weight_decay, options.dense_updates};
  if (rule.has_mean()) method.state.emplace_back("mean");
  if (rule.has_square()) method.state.emplace_back("square");
  method.options = {{adam ? "beta1" : "momentum", Exactly(rule.momentum)},
                    {adam ? "beta2" : "alpha", Exactly(rule.keep)},
                    {"epsilon", Exactly(rule.epsilon)},
                    {"nesterov", rule.nesterov ? "true" : "false"}};
  method.plan = [rule, decoupled, adam](UpdateJob& job, double rate, double weight_decay) {
    UpdateRule& next = job.rule = rule;
    next.rate = rate;
    next.l2 = decoupled ? 0 : weight_decay;
    next.shrink = decoupled ? 1 - rate * weight_decay : 1;
    if (!adam) return;
    const auto step = static_cast<double>(job.slot->steps + 1);
    next.rate /= 1 - std::pow(rule.momentum, step);
    next.root_scale = 1 / std::sqrt(1 - std::pow(rule.keep, step));
  };
  return method;
}

template <class Options>
Method OfAdam(const char* name, const Options& options, bool decoupled) {
  RequireFraction(name, "beta1", options.beta1);
  RequireFraction(name, "beta2", options.beta2);
  return BuiltIn(name, options,
                 {.kind = UpdateRule::kAdam,
                  .momentum = options.beta1,
                  .keep = options.beta2,
                  .gain = 1 - options.beta2,
                  .epsilon = options.epsilon},
                 decoupled);
}

void RequireResult(std::string_view who, const UpdateJob& job, const Tensor& result) {
  const std::string& name = job.slot->parameter.name();
  const Tensor& like = job.gradient.values;
  Require(result.defined() && result.shape() == like.shape() && result.dtype() == like.dtype(), who,
          "the weight and state of ", name, " must stay ", like.dtype(), ' ', like.shape(),
          ", but the rule left ", result.dtype(), ' ', result.shape());
  const bool finite = internal::WithFloat(like.dtype(), [&]<class T>() {
    return internal::simd::AllFinite(result.data<T>().data(), result.size());
  });
  Require(finite, who, "the rule made a NaN or an infinity for ", name, ", so nothing was changed");
}

Method Custom(const CustomOptimizerOptions& options, std::function<void(ParameterUpdate&)> rule) {
  Require(!options.name.empty() && rule != nullptr, "CustomOptimizer", "needs a name and a rule");
  Require(options.state_tensors >= 0, options.name, "state_tensors ", options.state_tensors,
          " is negative");
  Method method = {options.name, options.learning_rate, options.weight_decay,
                   options.dense_updates};
  for (int64_t i = 0; i < options.state_tensors; ++i) {
    method.state.push_back(absl::StrCat("state", i));
  }
  for (const auto& [key, value] : options.settings) {
    method.options[absl::StrCat(key, " of ", options.name)] = value;
  }
  method.plan = [name = options.name, rule = std::move(rule)](UpdateJob& job, double rate,
                                                              double weight_decay) {
    const PauseTape pause;
    const internal::Slot& slot = *job.slot;
    const auto used = [&](const Tensor& all) {
      return job.gradient.sparse() ? Gather(all, job.gradient.rows) : Detach(all);
    };
    ParameterUpdate update = {
        slot.parameter,      slot.steps + 1, rate, weight_decay, job.gradient.values.WithLoD({}),
        used(slot.parameter)};
    for (const Tensor& state : slot.state) update.state.push_back(used(state));
    rule(update);
    Require(update.state.size() == slot.state.size(), name, "the rule left ", update.state.size(),
            " tensors of state, but state_tensors is ", slot.state.size());
    job.results = std::move(update.state);
    job.results.insert(job.results.begin(), std::move(update.weight));
    for (const Tensor& result : job.results) RequireResult(name, job, result);
  };
  return method;
}

}  // namespace

Sgd::Sgd(Parameters parameters, const SgdOptions& options)
    : Optimizer(
          std::move(parameters),
          BuiltIn("Sgd", options, {.momentum = options.momentum, .nesterov = options.nesterov})) {
  Require(!options.nesterov || options.momentum > 0, "Sgd", "nesterov needs some momentum");
}

Adam::Adam(Parameters parameters, const AdamOptions& options)
    : Optimizer(std::move(parameters), OfAdam("Adam", options, /*decoupled=*/false)) {}

AdamW::AdamW(Parameters parameters, const AdamWOptions& options)
    : Optimizer(std::move(parameters), OfAdam("AdamW", options, /*decoupled=*/true)) {}

Adagrad::Adagrad(Parameters parameters, const AdagradOptions& options)
    : Optimizer(
          std::move(parameters),
          BuiltIn(
              "Adagrad", options,
              {.kind = UpdateRule::kScaled, .keep = 1, .gain = 1, .epsilon = options.epsilon})) {}

RmsProp::RmsProp(Parameters parameters, const RmsPropOptions& options)
    : Optimizer(std::move(parameters), BuiltIn("RmsProp", options,
                                               {.kind = UpdateRule::kScaled,
                                                .momentum = options.momentum,
                                                .keep = options.alpha,
                                                .gain = 1 - options.alpha,
                                                .epsilon = options.epsilon})) {
  RequireFraction("RmsProp", "alpha", options.alpha);
}

CustomOptimizer::CustomOptimizer(Parameters parameters, const CustomOptimizerOptions& options,
                                 std::function<void(ParameterUpdate&)> rule)
    : Optimizer(std::move(parameters), Custom(options, std::move(rule))) {}

}  // namespace lode
