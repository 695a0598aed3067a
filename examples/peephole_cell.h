// An LSTM with layer normalisation, peepholes, and one gate for both input and forgetting.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "lode/lode.h"

namespace lode {

struct PeepholeCell {
  PeepholeCell(const Parameters& p, int64_t inputs, int64_t hidden)
      : input(p / "input", inputs, 3 * hidden),
        w(p.Add("w", {hidden, 3 * hidden}, init::Normal(1 / std::sqrt(hidden)))),
        peep_in(p.Add("peep_in", {hidden}, init::Zeros())),
        peep_out(p.Add("peep_out", {hidden}, init::Zeros())) {}

  // One time step, in ordinary ops. The planner finds what need not be in the loop.
  LstmCell::State operator()(const Tensor& x, const Tensor& h, const Tensor& c) const {
    const std::vector<Tensor> g = Split(LayerNorm(input(x) + MatMul(h, w)), 3);
    const Tensor in = Sigmoid(g[0] + peep_in * c);
    const Tensor next = (1 - in) * c + in * Tanh(g[1]);
    return {Sigmoid(g[2] + peep_out * next) * Tanh(next), next};
  }

  Linear input;
  Parameter w;
  Parameter peep_in;
  Parameter peep_out;
};

}  // namespace lode
