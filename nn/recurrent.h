// Stacked and bidirectional recurrent layers, with PyTorch's parameter names and order.
#pragma once

#include <cstdint>
#include <vector>

#include "lode/nn/cells.h"
#include "lode/rnn/step.h"

namespace lode {

// How an `Rnn`, `Lstm` or `Gru` is built and run.
struct RecurrentOptions {
  int64_t layers = 1;
  bool bidirectional = false;
  // The rate of dropout between layers.
  double dropout = 0;
  bool bias = true;
  // Of `Rnn` only.
  Nonlinearity nonlinearity = Nonlinearity::kTanh;
  // As in `RnnOptions`.
  Executor executor = Executor::kPlanned;
  bool recompute = false;
};

// Where each sequence stands. Each list has a tensor [sequences, hidden] for each layer and
// direction, in PyTorch's order: layer 0, its reverse, layer 1, and so on. Empty lists mean zeros,
// and a tensor of one row starts every sequence. `Mamba` and `GatedDeltaNet` say what theirs hold.
struct RecurrentState {
  std::vector<Tensor> h = {};
  std::vector<Tensor> c = {};  // Not of an `Rnn` or a `Gru`.
};

// What a recurrent layer returns. Where there are two directions, they stand side by side.
struct RecurrentResult {
  // The last layer's hidden state at every step, with the input's LoD.
  Tensor output;
  // Its last hidden state: one row for each sequence, under the input's outer levels.
  Tensor final;
  // What a later call takes to carry on. Once its tape is gone it is a constant, so carrying it
  // from one tape to the next is truncated backpropagation.
  RecurrentState state;
};

// Layers of one of the three cells. Each is an ordinary step function under `DynamicRnn`.
template <class Cell>
class Recurrent {
 public:
  Recurrent(const Parameters& parameters, int64_t inputs, int64_t hidden,
            const RecurrentOptions& options = {});

  // Runs over the innermost sequences of `x` [rows, inputs].
  RecurrentResult operator()(const Tensor& x, const RecurrentState& state = {}) const;

  // One time step of all the layers, as part of a step function of your own: a decoder's, or a
  // stream's. Adds their memories to `step`, and returns the output. Throws if bidirectional.
  Tensor operator()(Step& step, const Tensor& x, const RecurrentState& state = {}) const;

 private:
  void Check(const Tensor& x, const RecurrentState& state) const;
  Tensor Advance(Step& step, size_t cell, const Tensor& x, const RecurrentState& state) const;

  int64_t inputs_;
  int64_t hidden_;
  RecurrentOptions options_;
  std::vector<Cell> cells_;
};

// The three layers.
using Rnn = Recurrent<RnnCell>;
using Gru = Recurrent<GruCell>;
using Lstm = Recurrent<LstmCell>;

}  // namespace lode
