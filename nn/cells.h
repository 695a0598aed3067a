// The usual recurrent cells: one time step each, written with ordinary ops, with PyTorch's
// parameter names, gate order and initial values.
#pragma once

#include <cstdint>
#include <string>

#include "lode/graph/parameters.h"

namespace lode {

// The function that a plain `RnnCell` applies.
enum class Nonlinearity : uint8_t { kTanh, kRelu };

// How a cell is built.
struct CellOptions {
  bool bias = true;
  // Of `RnnCell` only.
  Nonlinearity nonlinearity = Nonlinearity::kTanh;
  // Ends the name of each parameter, as "_l0" does in "weight_ih_l0".
  std::string suffix = {};
};

namespace internal {

// A cell's two affine maps, from the input and from the hidden state to `gates` blocks of `hidden`.
class CellWeights {
 public:
  CellWeights(const Parameters& parameters, int64_t inputs, int64_t hidden, int gates,
              const CellOptions& options);
  Tensor FromInput(const Tensor& x) const;
  Tensor FromHidden(const Tensor& h) const;

 private:
  Parameter weight_ih_, weight_hh_, bias_ih_, bias_hh_;
};

}  // namespace internal

// h' = f(W x + U h + b).
class RnnCell {
 public:
  RnnCell(const Parameters& parameters, int64_t inputs, int64_t hidden,
          const CellOptions& options = {})
      : weights_(parameters, inputs, hidden, 1, options), nonlinearity_(options.nonlinearity) {}
  // The next hidden state.
  Tensor operator()(const Tensor& x, const Tensor& h) const;

 private:
  internal::CellWeights weights_;
  Nonlinearity nonlinearity_;
};

// A gated recurrent unit; the gates are r, z, n.
class GruCell {
 public:
  GruCell(const Parameters& parameters, int64_t inputs, int64_t hidden,
          const CellOptions& options = {})
      : weights_(parameters, inputs, hidden, 3, options) {}
  // The next hidden state.
  Tensor operator()(const Tensor& x, const Tensor& h) const;

 private:
  internal::CellWeights weights_;
};

// A long short-term memory; the gates are i, f, g, o.
class LstmCell {
 public:
  // The hidden state, which is the output, and the cell state.
  struct State {
    Tensor h;
    Tensor c;
  };

  LstmCell(const Parameters& parameters, int64_t inputs, int64_t hidden,
           const CellOptions& options = {})
      : weights_(parameters, inputs, hidden, 4, options) {}
  // The next states.
  State operator()(const Tensor& x, const Tensor& h, const Tensor& c) const;

 private:
  internal::CellWeights weights_;
};

}  // namespace lode
