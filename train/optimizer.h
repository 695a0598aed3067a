// Optimisers. The updates of the built-in ones are those of PyTorch's classes of the same names.
//
// A gradient that came by rows, as a `Lookup`'s does, updates only those rows and their running
// averages, so a step costs the same whatever the size of the table. With `dense_updates` the other
// rows get a gradient of zero instead, and go on moving by momentum and decay.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "lode/autograd/gradients.h"
#include "lode/graph/parameters.h"

namespace lode {
namespace internal {
struct Method;
struct OptimizerAccess;
}  // namespace internal

// What the optimisers below share. One thread at a time may use an optimiser; others may use its
// parameters meanwhile.
class Optimizer {
 public:
  Optimizer(Optimizer&& other) noexcept;
  Optimizer& operator=(Optimizer&& other) noexcept;
  ~Optimizer();

  // Updates each parameter that has a gradient and is not frozen, but for its pinned rows. If a
  // gradient is NaN or infinite it throws, naming the parameter, before anything changes. If the
  // first step has no gradient for any of them, it logs a warning.
  void Step(const Gradients& gradients);

  // The rate of the next step.
  double learning_rate() const;
  void SetLearningRate(double rate);
  // Makes the rate of all that `scope` now holds `factor` times the learning rate. Throws if that
  // is none of this optimiser's parameters.
  void SetRateFactor(const Parameters& scope, double factor);
  void SetRateFactor(const Parameter& parameter, double factor);
  // Likewise gives them a weight decay of their own, in place of that of the options.
  void SetWeightDecay(const Parameters& scope, double weight_decay);
  void SetWeightDecay(const Parameter& parameter, double weight_decay);

  // The parameters that it trains, those declared after it was made included.
  const Parameters& parameters() const;

  // Snapshots of its step counts and running averages. Options and rates are not part of them.
  TensorMap ToTensors() const;
  // The inverse. If it fails nothing has changed.
  absl::Status Load(const TensorMap& tensors);

 protected:
  Optimizer(Parameters parameters, internal::Method method);

 private:
  friend struct internal::OptimizerAccess;
  struct State;
  std::unique_ptr<State> state_;
};

// Options of `Sgd`.
struct SgdOptions {
  double learning_rate = 1e-2;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;  // Adds this times the weight to the gradient.
  bool dense_updates = false;
};

// Stochastic gradient descent, with optional momentum.
class Sgd : public Optimizer {
 public:
  explicit Sgd(Parameters parameters, const SgdOptions& options = {});
};

// Options of `Adam`.
struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;  // Adds this times the weight to the gradient.
  bool dense_updates = false;
};

// Kingma and Ba 2015.
class Adam : public Optimizer {
 public:
  explicit Adam(Parameters parameters, const AdamOptions& options = {});
};

// Options of `AdamW`.
struct AdamWOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 1e-2;  // A step shrinks the weight by this times the rate.
  bool dense_updates = false;
};

// Adam with decoupled weight decay (Loshchilov and Hutter 2019).
class AdamW : public Optimizer {
 public:
  explicit AdamW(Parameters parameters, const AdamWOptions& options = {});
};

// Options of `Adagrad`.
struct AdagradOptions {
  double learning_rate = 1e-2;
  double epsilon = 1e-10;
  double weight_decay = 0;  // Adds this times the weight to the gradient.
  bool dense_updates = false;
};

// Divides each gradient by the root of the sum of its squares so far (Duchi et al. 2011).
class Adagrad : public Optimizer {
 public:
  explicit Adagrad(Parameters parameters, const AdagradOptions& options = {});
};

// Options of `RmsProp`.
struct RmsPropOptions {
  double learning_rate = 1e-2;
  double alpha = 0.99;  // How much of the mean square a step keeps.
  double epsilon = 1e-8;
  double momentum = 0;
  double weight_decay = 0;  // Adds this times the weight to the gradient.
  bool dense_updates = false;
};

// Divides each gradient by the root of its running mean square.
class RmsProp : public Optimizer {
 public:
  explicit RmsProp(Parameters parameters, const RmsPropOptions& options = {});
};

// Options of `CustomOptimizer`.
struct CustomOptimizerOptions {
  std::string name = "CustomOptimizer";  // For errors, and to know its own checkpoints by.
  double learning_rate = 1e-3;
  double weight_decay = 0;    // Only handed to the rule.
  int64_t state_tensors = 0;  // Kept for each parameter. They are shaped like it, and start at 0.
  Metadata settings = {};     // The rule's own constants, which a resumed run must share.
  bool dense_updates = false;
};

// One parameter's part in a step. If its gradient came by rows, the tensors have those rows alone.
struct ParameterUpdate {
  Parameter parameter;
  int64_t step = 1;          // The parameter's own count, from 1.
  double learning_rate = 0;  // With the parameter's factor.
  double weight_decay = 0;
  Tensor gradient;
  // The rule replaces these two.
  Tensor weight;
  std::vector<Tensor> state;
};

// An optimiser whose rule is written with ops. The rule is called with no tape, for each parameter
// that is to be updated. If it throws, or leaves anything misshapen or not finite, nothing changes.
class CustomOptimizer : public Optimizer {
 public:
  CustomOptimizer(Parameters parameters, const CustomOptimizerOptions& options,
                  std::function<void(ParameterUpdate&)> rule);
};

}  // namespace lode
