#include "lode/nn/recurrent.h"

#include <string>
#include <type_traits>

#include "lode/autograd/fork.h"
#include "lode/framework/access.h"
#include "lode/ops/dropout.h"
#include "lode/ops/layout.h"
#include "lode/rnn/dynamic_rnn.h"

namespace lode {
namespace {

using internal::Require;

template <class Cell>
constexpr bool kIsLstm = std::is_same_v<Cell, LstmCell>;
template <class Cell>
constexpr std::string_view kName = kIsLstm<Cell>                   ? "Lstm"
                                   : std::is_same_v<Cell, GruCell> ? "Gru"
                                                                   : "Rnn";

}  // namespace

template <class Cell>
Recurrent<Cell>::Recurrent(const Parameters& parameters, int64_t inputs, int64_t hidden,
                           const RecurrentOptions& options)
    : inputs_(inputs), hidden_(hidden), options_(options) {
  Require(options.layers > 0, kName<Cell>, "needs at least one layer, not ", options.layers);
  Require(options.dropout >= 0 && options.dropout <= 1, kName<Cell>, "the dropout rate ",
          options.dropout, " is not between 0 and 1");
  const int directions = options.bidirectional ? 2 : 1;
  for (int64_t i = 0; i < options.layers * directions; ++i) {
    const std::string suffix =
        "_l" + std::to_string(i / directions) + (i % directions == 1 ? "_reverse" : "");
    cells_.emplace_back(parameters, i < directions ? inputs : directions * hidden, hidden,
                        CellOptions{options.bias, options.nonlinearity, suffix});
  }
}

template <class Cell>
void Recurrent<Cell>::Check(const Tensor& x, const RecurrentState& state) const {
  Require(x.rank() == 2 && x.dim(1) == inputs_, kName<Cell>, "needs rows of ", inputs_,
          " inputs, but x is ", internal::ShapeOf(x));
  Require((state.h.empty() || state.h.size() == cells_.size()) &&
              (state.c.empty() || (kIsLstm<Cell> && state.c.size() == cells_.size())),
          kName<Cell>, "the state has ", state.h.size(), " tensors in h and ", state.c.size(),
          " in c, but the layers and directions are ", cells_.size());
}

template <class Cell>
Tensor Recurrent<Cell>::Advance(Step& step, size_t cell, const Tensor& x,
                                const RecurrentState& state) const {
  const auto memory = [&](const std::vector<Tensor>& initial) {
    return initial.empty() ? step.Memory(hidden_, x.dtype()) : step.Memory(initial[cell]);
  };
  const StepMemory h = memory(state.h);
  Tensor output;
  if constexpr (kIsLstm<Cell>) {
    const StepMemory c = memory(state.c);
    const LstmCell::State next = cells_[cell](x, h.previous(), c.previous());
    c.Update(next.c);
    output = next.h;
  } else {
    output = cells_[cell](x, h.previous());
  }
  h.Update(output);
  return output;
}

template <class Cell>
Tensor Recurrent<Cell>::operator()(Step& step, const Tensor& x, const RecurrentState& state) const {
  Check(x, state);
  Require(!options_.bidirectional, kName<Cell>,
          "a bidirectional layer needs whole sequences, and cannot take one step");
  Tensor y = x;
  for (size_t cell = 0; cell < cells_.size(); ++cell) {
    y = Advance(step, cell, cell > 0 ? Dropout(y, options_.dropout) : y, state);
  }
  return y;
}

template <class Cell>
RecurrentResult Recurrent<Cell>::operator()(const Tensor& x, const RecurrentState& state) const {
  Check(x, state);
  Require(x.lod().levels() > 0, kName<Cell>, "needs sequences, but x has no LoD; see WithLoD");
  RecurrentResult result = {.output = x};
  for (size_t cell = 0; cell < cells_.size(); cell += options_.bidirectional ? 2 : 1) {
    const Tensor input = cell > 0 ? Dropout(result.output, options_.dropout) : x;
    // Returns the final memories, then the output.
    const auto direction = [&](bool reverse) {
      RnnResult run = DynamicRnn(
          input.lod(),
          [&](Step& step) {
            step.Output(Advance(step, cell + (reverse ? 1 : 0), step.Input(input), state));
          },
          {.reverse = reverse, .executor = options_.executor, .recompute = options_.recompute});
      run.finals.push_back(run.outputs[0]);
      return std::move(run.finals);
    };
    const int64_t cycles = internal::ShapeOf(input).rows() * (input.dim(1) + hidden_) * hidden_ / 4;
    const std::vector<std::vector<Tensor>> runs =
        options_.bidirectional
            ? Fork({[&] { return direction(false); }, [&] { return direction(true); }}, {cycles})
            : std::vector<std::vector<Tensor>>{direction(false)};
    for (const std::vector<Tensor>& run : runs) {
      result.state.h.push_back(run[0]);
      if (kIsLstm<Cell>) result.state.c.push_back(run[1]);
    }
    result.output = runs.size() == 1 ? runs[0].back() : Concat({runs[0].back(), runs[1].back()});
    result.final = runs.size() == 1 ? runs[0][0] : Concat({runs[0][0], runs[1][0]});
  }
  return result;
}

template class Recurrent<RnnCell>;
template class Recurrent<GruCell>;
template class Recurrent<LstmCell>;

}  // namespace lode
