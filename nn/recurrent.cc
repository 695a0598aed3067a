#include "lode/nn/recurrent.h"

#include <string>
#include <utility>

#include "lode/autograd/fork.h"
#include "lode/framework/access.h"
#include "lode/nn/sequence_input.h"
#include "lode/ops/dropout.h"
#include "lode/ops/layout.h"
#include "lode/ops/sequence/reshape.h"
#include "lode/rnn/call/recurrence_op.h"

namespace lode {
namespace internal {
namespace {

// Those of rows [bands, inputs]; 0 for plain rows.
int64_t BandsOf(const Tensor& x) { return x.rank() == 3 ? x.dim(1) : 0; }

}  // namespace

CellStack::CellStack(std::string_view name, MakeCell make, const Parameters& parameters,
                     int64_t inputs, int64_t hidden, const RecurrentOptions& options)
    : name_(name), inputs_(inputs), hidden_(hidden), options_(options) {
  Require(options.layers > 0, name_, "needs at least one layer, not ", options.layers);
  Require(options.dropout >= 0 && options.dropout <= 1, name_, "the dropout rate ", options.dropout,
          " is not between 0 and 1");
  const int directions = options.bidirectional ? 2 : 1;
  for (int64_t i = 0; i < options.layers * directions; ++i) {
    const std::string suffix =
        "_l" + std::to_string(i / directions) + (i % directions == 1 ? "_reverse" : "");
    cells_.push_back(make(parameters, i < directions ? inputs : directions * hidden, hidden,
                          {options.bias, options.nonlinearity, suffix}));
    Require(cells_.back().others.size() == cells_[0].others.size(), name_,
            "every layer's cell must have as many memories as the first");
  }
}

void CellStack::Check(const Tensor& x, const RecurrentState& state) const {
  if (x.rank() == 3 && (Access::IsSymbol(x) || LoDOf(x).levels() > 0)) {
    Require(x.dim(1) > 0 && x.dim(2) == inputs_, name_, "needs bands of ", inputs_,
            " inputs, but x is ", ShapeOf(x));
  } else {
    RequireRowsOf(inputs_, x, "x", name_);
  }
  const size_t others = cells_.size() * cells_[0].others.size();
  Require((state.h.empty() || state.h.size() == cells_.size()) &&
              (state.c.empty() || state.c.size() == others),
          name_, "the state has ", state.h.size(), " tensors in h and ", state.c.size(),
          " in c, but the layers and directions need ", cells_.size(), " and ", others);
}

Tensor CellStack::Advance(Step& step, size_t cell, const Tensor& x,
                          const RecurrentState& state) const {
  const std::vector<Shape>& others = cells_[cell].others;
  // In a step of the caller's, the cell sees each row's bands as a sequence of plain rows.
  const int64_t bands = BandsOf(x);
  const auto for_cell = [&](const Tensor& y) { return bands > 0 ? RowsAsSequences(y) : y; };
  std::vector<StepMemory> memories;
  std::vector<Tensor> previous;
  const auto add = [&](const Shape& row, const std::vector<Tensor>& initial, size_t index) {
    memories.push_back(initial.empty()
                           ? step.Memory(bands > 0 ? row.Inserting(0, bands) : row, x.dtype())
                           : step.Memory(initial[index]));
    previous.push_back(for_cell(memories.back().previous()));
  };
  add(Shape{hidden_}, state.h, cell);
  for (size_t i = 0; i < others.size(); ++i) add(others[i], state.c, cell * others.size() + i);

  std::vector<Tensor> next = cells_[cell].advance(for_cell(x), previous);
  Require(next.size() == memories.size(), name_, "the cell returned ", next.size(),
          " tensors, but has ", memories.size(), " memories");
  for (size_t i = 0; i < next.size(); ++i) {
    if (bands > 0) next[i] = SequencesAsRows(next[i], bands);
    memories[i].Update(next[i]);
  }
  return next[0];
}

Tensor CellStack::RunStep(Step& step, const Tensor& x, const RecurrentState& state) const {
  Check(x, state);
  Require(!options_.bidirectional, name_,
          "a bidirectional layer needs whole sequences, and cannot take one step");
  Tensor y = x;
  for (size_t cell = 0; cell < cells_.size(); ++cell) {
    y = Advance(step, cell, cell > 0 ? Dropout(y, options_.dropout) : y, state);
  }
  return y;
}

RecurrentResult CellStack::Run(const Tensor& x, const RecurrentState& state) const {
  Check(x, state);
  RequireSequences(x, "x", name_);
  const int last = x.rank() - 1;
  RecurrentResult result = {.output = x};
  for (size_t cell = 0; cell < cells_.size(); cell += options_.bidirectional ? 2 : 1) {
    const Tensor input = cell > 0 ? Dropout(result.output, options_.dropout) : x;
    // Returns the final memories, then the output.
    const auto direction = [&](bool reverse) {
      RnnResult run = RecurOverBands(
          input.lod(), BandsOf(x),
          [&](Step& step) {
            step.Output(Advance(step, cell + (reverse ? 1 : 0), step.Input(input), state));
          },
          {.reverse = reverse, .executor = options_.executor, .recompute = options_.recompute});
      run.finals.push_back(run.outputs[0]);
      return std::move(run.finals);
    };
    const int64_t cycles =
        ShapeOf(input).Product(0, last) * (input.dim(last) + hidden_) * hidden_ / 4;
    const std::vector<std::vector<Tensor>> runs =
        options_.bidirectional
            ? Fork({[&] { return direction(false); }, [&] { return direction(true); }}, {cycles})
            : std::vector<std::vector<Tensor>>{direction(false)};
    for (const std::vector<Tensor>& run : runs) {
      result.state.h.push_back(run[0]);
      result.state.c.insert(result.state.c.end(), run.begin() + 1, run.end() - 1);
    }
    result.output =
        runs.size() == 1 ? runs[0].back() : Concat({runs[0].back(), runs[1].back()}, last);
    result.final = runs.size() == 1 ? runs[0][0] : Concat({runs[0][0], runs[1][0]}, last);
  }
  return result;
}

}  // namespace internal

template class Recurrent<RnnCell>;
template class Recurrent<GruCell>;
template class Recurrent<LstmCell>;

}  // namespace lode
