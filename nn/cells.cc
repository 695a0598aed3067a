#include "lode/nn/cells.h"

#include <cmath>
#include <vector>

#include "lode/nn/init.h"
#include "lode/ops/activations.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/layout.h"
#include "lode/ops/matmul.h"

namespace lode {

internal::CellWeights::CellWeights(const Parameters& parameters, int64_t inputs, int64_t hidden,
                                   int gates, const CellOptions& options) {
  Require(hidden > 0, "Recurrent cell", "the hidden size ", hidden, " is not positive");
  const double bound = 1 / std::sqrt(static_cast<double>(hidden));
  const auto add = [&](const char* name, const Shape& shape) {
    return parameters.Add(name + options.suffix, shape, init::Uniform(-bound, bound));
  };
  weight_ih_ = add("weight_ih", {gates * hidden, inputs});
  weight_hh_ = add("weight_hh", {gates * hidden, hidden});
  if (!options.bias) return;
  bias_ih_ = add("bias_ih", {gates * hidden});
  bias_hh_ = add("bias_hh", {gates * hidden});
}

Tensor internal::CellWeights::FromInput(const Tensor& x) const {
  return Affine(x, weight_ih_, bias_ih_.defined() ? bias_ih_.value() : Tensor());
}

Tensor internal::CellWeights::FromHidden(const Tensor& h) const {
  return Affine(h, weight_hh_, bias_hh_.defined() ? bias_hh_.value() : Tensor());
}

Tensor RnnCell::operator()(const Tensor& x, const Tensor& h) const {
  const Tensor sum = weights_.FromInput(x) + weights_.FromHidden(h);
  return nonlinearity_ == Nonlinearity::kTanh ? Tanh(sum) : Relu(sum);
}

Tensor GruCell::operator()(const Tensor& x, const Tensor& h) const {
  const std::vector<Tensor> from_input = Split(weights_.FromInput(x), 3);
  const std::vector<Tensor> from_hidden = Split(weights_.FromHidden(h), 3);
  const Tensor reset = Sigmoid(from_input[0] + from_hidden[0]);
  const Tensor update = Sigmoid(from_input[1] + from_hidden[1]);
  const Tensor candidate = Tanh(from_input[2] + reset * from_hidden[2]);
  return candidate + update * (h - candidate);
}

LstmCell::State LstmCell::operator()(const Tensor& x, const Tensor& h, const Tensor& c) const {
  const std::vector<Tensor> gates = Split(weights_.FromInput(x) + weights_.FromHidden(h), 4);
  const Tensor next = Sigmoid(gates[1]) * c + Sigmoid(gates[0]) * Tanh(gates[2]);
  return {Sigmoid(gates[3]) * Tanh(next), next};
}

}  // namespace lode
