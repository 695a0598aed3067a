// The recogniser's optimiser.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "lode/lode.h"

namespace lode::speech {

// `m` with its singular values brought near 1, by Newton and Schulz's iteration.
inline Tensor Orthogonalised(const Tensor& m) {
  if (m.dim(0) > m.dim(1)) return Transpose(Orthogonalised(Transpose(m)));
  Tensor x = m / (Sqrt(Sum(m * m)) + 1e-12);
  for (int i = 0; i < 4; ++i) {
    const Tensor square = Affine(x, x);
    x = 3.4445 * x + MatMul(2.0315 * MatMul(square, square) - 4.775 * square, x);
  }
  return x;
}

// Muon (Jordan et al. 2024) for the encoder's matrices, and AdamW for the other parameters.
inline Optimizer Muon(const Parameters& parameters, double learning_rate, double weight_decay) {
  const auto rule = [](ParameterUpdate& u) {
    const Shape& shape = u.parameter.shape();
    Tensor& mean = u.state[0];
    mean = 0.9 * mean + 0.1 * u.gradient;
    Tensor step;
    if (u.parameter.name().starts_with("encoder.") && shape.rank() > 1 && shape[1] > 1) {
      const Tensor ahead = Reshape(0.9 * mean + 0.1 * u.gradient, {shape[0], -1});
      // About as large as Adam's steps are.
      const double size = 0.2 * std::sqrt(std::max(shape.rows(), shape.cols()));
      step = Reshape(size * Orthogonalised(ahead), shape);
    } else {
      Tensor& square = u.state[1];
      square = 0.98 * square + 0.02 * u.gradient * u.gradient;
      step =
          mean / (1 - std::pow(0.9, u.step)) / (Sqrt(square / (1 - std::pow(0.98, u.step))) + 1e-8);
    }
    u.weight = (1 - u.learning_rate * u.weight_decay) * u.weight - u.learning_rate * step;
  };
  return CustomOptimizer(parameters,
                         {.name = "Muon",
                          .learning_rate = learning_rate,
                          .weight_decay = weight_decay,
                          .state_tensors = 2},
                         rule);
}

}  // namespace lode::speech
