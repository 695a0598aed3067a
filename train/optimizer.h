// Optimisers. Their updates are those of PyTorch's classes of the same names.
//
// A gradient that came by rows, as a `Lookup`'s does, updates only those rows and their running
// averages, so a step costs the same whatever the size of the table. With `dense_updates` the other
// rows get a gradient of zero instead, and go on moving by momentum and decay.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "lode/autograd/gradients.h"
#include "lode/nn/parameters.h"

namespace lode {
namespace internal {
struct OptimizerAccess;
namespace simd {
struct UpdateRule;
}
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

  // The parameters that it trains, those declared after it was made included.
  const Parameters& parameters() const;

  // Snapshots of its step counts and running averages. Options and rates are not part of them.
  TensorMap ToTensors() const;
  // The inverse. If it fails nothing has changed.
  absl::Status Load(const TensorMap& tensors);

 protected:
  Optimizer(std::string_view name, Parameters parameters, const internal::simd::UpdateRule& rule,
            bool dense_updates, double decoupled_decay = 0);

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

}  // namespace lode
