// Stacked and bidirectional recurrent layers, with PyTorch's parameter names and order.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lode/nn/cells.h"
#include "lode/rnn/step.h"

namespace lode {

// How a `Recurrent` layer is built and run.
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
  // The memories after the first: none of an `Rnn` or a `Gru`. If a cell has several, they stand
  // together.
  std::vector<Tensor> c = {};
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

namespace internal {

// A cell of any type.
struct AnyCell {
  // The shape of a row of each memory after the first.
  std::vector<Shape> others;
  // The next value of each memory.
  std::function<std::vector<Tensor>(const Tensor& x, const std::vector<Tensor>& previous)> advance;
};

// All of `Recurrent` that does not depend on the cell's type.
class CellStack {
 public:
  using MakeCell = AnyCell (*)(const Parameters& parameters, int64_t inputs, int64_t hidden,
                               const CellOptions& options);

  CellStack(std::string_view name, MakeCell make, const Parameters& parameters, int64_t inputs,
            int64_t hidden, const RecurrentOptions& options);
  RecurrentResult Run(const Tensor& x, const RecurrentState& state) const;
  Tensor RunStep(Step& step, const Tensor& x, const RecurrentState& state) const;

 private:
  void Check(const Tensor& x, const RecurrentState& state) const;
  Tensor Advance(Step& step, size_t cell, const Tensor& x, const RecurrentState& state) const;

  std::string_view name_;
  int64_t inputs_;
  int64_t hidden_;
  RecurrentOptions options_;
  std::vector<AnyCell> cells_;
};

template <class Cell>
AnyCell MakeAnyCell(const Parameters& parameters, int64_t inputs, int64_t hidden,
                    const CellOptions& options) {
  using Memories = std::vector<Tensor>;
  std::shared_ptr<const Cell> cell;
  if constexpr (requires { Cell(parameters, inputs, hidden, options); }) {
    cell = std::make_shared<Cell>(parameters, inputs, hidden, options);
  } else {
    cell = std::make_shared<Cell>(parameters / options.suffix.substr(1), inputs, hidden);
  }
  if constexpr (requires { cell->other_memories(); }) {
    return {cell->other_memories(),
            [cell](const Tensor& x, const Memories& previous) { return (*cell)(x, previous); }};
  } else if constexpr (std::invocable<const Cell&, const Tensor&, const Tensor&, const Tensor&>) {
    return {{Shape{hidden}}, [cell](const Tensor& x, const Memories& previous) {
              const auto next = (*cell)(x, previous[0], previous[1]);
              return Memories{next.h, next.c};
            }};
  } else {
    static_assert(std::invocable<const Cell&, const Tensor&, const Tensor&>,
                  "a cell needs a const operator() of (x, h) or (x, h, c), or other_memories()");
    return {{}, [cell](const Tensor& x, const Memories& previous) {
              return Memories{(*cell)(x, previous[0])};
            }};
  }
}

}  // namespace internal

// Layers of a cell, each an ordinary step function under `DynamicRnn`. A cell's first memory,
// [live, hidden], is its output. A cell of your own has one of
//
//   Tensor operator()(const Tensor& x, const Tensor& h) const;
//   LstmCell::State operator()(const Tensor& x, const Tensor& h, const Tensor& c) const;
//   std::vector<Tensor> operator()(const Tensor& x, const std::vector<Tensor>& memories) const;
//
// and with the last, `std::vector<Shape> other_memories() const`: the shape of a row of each memory
// after the first. It is built from `(parameters, inputs, hidden)`, in a scope of its own such as
// "l0" or "l1_reverse". If it takes `CellOptions` too, it gets the layer's scope and a suffix.
template <class Cell>
class Recurrent {
 public:
  Recurrent(const Parameters& parameters, int64_t inputs, int64_t hidden,
            const RecurrentOptions& options = {});

  // Runs over the innermost sequences of `x` [rows, inputs]. Given [rows, bands, inputs], it runs
  // in time for each band, with the same weights; the results and the state then have that axis 1
  // too.
  RecurrentResult operator()(const Tensor& x, const RecurrentState& state = {}) const {
    return stack_.Run(x, state);
  }

  // One time step of all the layers, as part of a step function of your own: a decoder's, or a
  // stream's. Each call adds new memories to `step`. Returns the output; throws if bidirectional.
  Tensor operator()(Step& step, const Tensor& x, const RecurrentState& state = {}) const {
    return stack_.RunStep(step, x, state);
  }

 private:
  static constexpr std::string_view kName = std::same_as<Cell, LstmCell>  ? "Lstm"
                                            : std::same_as<Cell, GruCell> ? "Gru"
                                            : std::same_as<Cell, RnnCell> ? "Rnn"
                                                                          : "Recurrent";
  internal::CellStack stack_;
};

template <class Cell>
Recurrent<Cell>::Recurrent(const Parameters& parameters, int64_t inputs, int64_t hidden,
                           const RecurrentOptions& options)
    : stack_(kName, internal::MakeAnyCell<Cell>, parameters, inputs, hidden, options) {}

extern template class Recurrent<RnnCell>;
extern template class Recurrent<GruCell>;
extern template class Recurrent<LstmCell>;

// The three layers.
using Rnn = Recurrent<RnnCell>;
using Gru = Recurrent<GruCell>;
using Lstm = Recurrent<LstmCell>;

}  // namespace lode
