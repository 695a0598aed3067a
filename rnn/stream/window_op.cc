// A window is made of ordinary ops here, so a tape and every tracer see it. A live stream computes
// the same in place; see live.h.
#include "lode/rnn/stream/window_op.h"

#include <algorithm>
#include <functional>

#include "lode/autograd/apply.h"
#include "lode/autograd/recording.h"
#include "lode/ops/index/take.h"
#include "lode/ops/kernel/rows.h"
#include "lode/ops/layout.h"
#include "lode/rnn/stream/history.h"

namespace lode::internal {
namespace {

// Rows of each sequence, by their numbers in it.
struct Ranges {
  std::vector<int64_t> begins;
  std::vector<int64_t> ends;

  // The last `count` rows before each of `ends`.
  static Ranges Before(std::vector<int64_t> ends, int64_t count) {
    Ranges last = {ends, std::move(ends)};
    for (int64_t& begin : last.begins) begin -= count;
    return last;
  }

  LoD lod() const {
    std::vector<int64_t> lengths(ends.size());
    std::ranges::transform(ends, begins, lengths.begin(), std::minus());
    return LoD::FromLengths({lengths});
  }
};

// The rows `held` of each sequence, one sequence after another.
struct Known {
  Tensor rows;
  Ranges held;
};

// The rows `wanted`, of which those that none of `parts` has are zeros. A later part comes first.
Tensor Take(absl::Span<const Known> parts, const Ranges& wanted) {
  const LoD lod = wanted.lod();
  std::vector<Tensor> tensors;
  std::vector<int64_t> places(lod.rows(), -1);
  int64_t above = 0;
  for (const auto& [rows, held] : parts) {
    tensors.push_back(rows.WithLoD({}));
    for (size_t s = 0; s < held.begins.size(); ++s) {
      for (int64_t row = std::max(held.begins[s], wanted.begins[s]);
           row < std::min(held.ends[s], wanted.ends[s]); ++row) {
        places[lod.Offsets(0)[s] + row - wanted.begins[s]] = above + row - held.begins[s];
      }
      above += held.ends[s] - held.begins[s];
    }
  }
  return TakeRows(parts.size() == 1 ? tensors[0] : Concat(tensors, 0), places, lod, Repeats::kNone);
}

// The state after `parts`, which is a constant: their last `count` rows.
Tensor LastRows(std::vector<Known> parts, int64_t count) {
  for (Known& part : parts) part.rows = Access::Alias(part.rows, Access::Type(part.rows));
  return Take(parts, Ranges::Before(parts.back().held.ends, count)).WithLoD({});
}

// An op that needs no gradient and reads no other row, told where each sequence has got to.
struct SlideOp {
  static constexpr OpTraits kTraits = {
      .name = "Slide", .integers = true, .constant = Operands::All(), .of_planner = true};

  const WindowOp* window;
  Ranges own;

  void Infer(Rule& rule) const {
    window->op.def().infer(window->op.attributes(), rule);
    window->RequireOneLoD([&](int i) { return rule.lod(i); });
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const Call& call = k.call();
    std::vector<Operand> operands(call.operands, call.operands + call.inputs + window->results);
    for (int64_t s = 0, row = 0; s < std::ssize(own.begins); ++s) {
      const int64_t first = std::exchange(row, row + own.ends[s] - own.begins[s]);
      for (int i = 0; i < std::ssize(operands); ++i) {
        const int past = i < call.inputs ? window->pasts[i] : WindowOp::kNewRows;
        if (past == WindowOp::kWhole) operands[i] = ItemOf(call.operands[i], s);
        if (past == WindowOp::kNewRows) operands[i] = RowsOf(call.operands[i], first, row);
      }
      window->op.def().slide[static_cast<size_t>(kDTypeOf<T>)](
          window->op.attributes(), {call.name, operands.data(), call.inputs, window->results},
          own.begins[s]);
    }
  }
};

// The op's results `own`, from the rows of each operand that are known, which end with `arrived`.
// The op is given each sequence from a whole number of strides on, so that its windows fall as they
// would in the whole. The results for that head start are dropped.
Tensors ResultsOf(const WindowOp& window, absl::Span<const Tensor> inputs,
                  const std::vector<std::vector<Known>>& known, const Ranges& arrived,
                  const Ranges& own) {
  const auto& [op, reach] = std::tie(window.op, window.reach);
  const bool keeps_nothing = !window.keeps();
  if (keeps_nothing && reach.same_everywhere) return Run(op, inputs);
  const auto is_followed = [&](const Tensor& x) {
    return Access::IsTraced(x) || Recording::Tracks(x, op.name());
  };
  if (keeps_nothing && (!op.def().differentiable() || std::ranges::none_of(inputs, is_followed)))
    return Run(Op::Of(SlideOp{&window, own}), inputs);

  if (reach.last > 0) return {Take(known[0], own)};  // No sequence ends here.

  const bool from_start = keeps_nothing || reach.span == Reach::kAll;
  const int64_t back = reach.feeds_back ? 1 : std::max<int64_t>(-reach.start, 0);
  Ranges given = arrived;
  Ranges found = own;
  for (size_t s = 0; s < own.begins.size(); ++s) {
    const int64_t needed =
        from_start ? 0 : FloorOf(own.begins[s] * reach.stride - back, reach.spread);
    const int64_t strides = std::clamp<int64_t>(needed, 0, arrived.begins[s]) / reach.stride;
    given.begins[s] = strides * reach.stride;
    // Zeros stand for the rows that are sure to come, which decide only how many results there are.
    if (own.ends[s] > own.begins[s]) {
      const int64_t places = (own.ends[s] - 1) * reach.stride + 1 - reach.extra;
      given.ends[s] = std::max(given.ends[s], CeilingOf(places, reach.spread));
    }
    if (reach.exact) given.ends[s] = CeilingOf(given.ends[s], reach.stride) * reach.stride;
    found.begins[s] = strides * reach.spread;
    found.ends[s] = found.begins[s] + reach.Count(given.ends[s] - given.begins[s]);
  }
  const bool on_last_rows = op.def().on_last_rows != nullptr && !keeps_nothing &&
                            (window.from == window.to || reach.ahead > 0);
  Tensors operands(inputs.begin(), inputs.end());
  for (int i = 0; i < std::ssize(operands); ++i) {
    const bool only_own = on_last_rows && reach.current.Has(i);
    if (!known[i].empty() && !(only_own && window.from == window.to))
      operands[i] = Take(known[i], only_own ? own : given);
  }
  if (on_last_rows) return Run(op.def().on_last_rows(op.attributes()), operands);
  Tensors results = Run(op, operands);
  for (int i = 0; i < window.results; ++i) results[i] = Take({Known{results[i], found}}, own);
  return results;
}

struct CopyRowsOp {
  static constexpr OpTraits kTraits = {.name = "Delay",
                                       .integers = true,
                                       .reads_inputs = {},
                                       .reads_outputs = {},
                                       .linear = true,
                                       .of_planner = true};

  void Infer(Rule& rule) const { rule.Elementwise(); }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    CopyRows<T>(k.in(0), k.out());
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    if (k.din(0)) CopyRows<T>(k.dout(), k.din(0), k.din(0).add());
  }
  Reach InTime(absl::Span<const Shape> /*operands*/) const { return {.current = {0}}; }
  template <class T>
  void Slide(const Kernel<T>& k, int64_t /*first*/) const {
    Forward(k);
  }
};

struct StartMemoryOp {
  static constexpr OpTraits kTraits = {.name = "Start", .of_planner = true};

  void Infer(Rule& /*rule*/) const {}
  Tensor Expand(absl::Span<const Tensor> inputs) const {
    if (inputs[0].dim(0) > 0) return inputs[0];
    const Tensor start = inputs[2].WithLoD({});
    return start.dim(0) != 1 ? start : TakeRows(start, std::vector<int64_t>(inputs[1].size()));
  }
};

}  // namespace

void WindowOp::RequireOneLoD(absl::FunctionRef<LoD(int)> lod_of) const {
  const auto first = static_cast<int>(std::ranges::find(pasts, kWhole) - pasts.begin());
  for (int i = first + 1; i < std::ssize(pasts); ++i) {
    if (pasts[i] != kWhole) continue;
    Require(lod_of(i) == lod_of(first), op.name(), "LoDs differ: operand ", first, " has ",
            lod_of(first), ", operand ", i, " has ", lod_of(i));
  }
}

Tensors WindowOp::Expand(absl::Span<const Tensor> inputs) const {
  const size_t count = pasts.size();
  const auto new_rows = [&](int clock) {
    Ranges rows = {inputs[count].ToVector<int64_t>(), inputs[count + 1].ToVector<int64_t>()};
    for (int64_t& frames : rows.begins) frames = layout->clocks.Count(clock, frames);
    for (int64_t& frames : rows.ends) frames = layout->clocks.Count(clock, frames);
    return rows;
  };
  const Ranges arrived = new_rows(from);
  const Ranges own = new_rows(to);
  const int64_t streams = std::ssize(own.ends);

  const Tensor* state = inputs.data() + count + 2;
  std::vector<std::vector<Known>> known(count);
  Tensors next_state;
  for (size_t i = 0; i < count; ++i) {
    if (pasts[i] >= kNewRows) known[i] = {{inputs[i], arrived}};
    if (pasts[i] < 0) continue;
    const Shape& old = state->shape();
    const Tensor old_rows = Reshape(*state++, old.Without(0).With(0, streams * old[1]));
    known[i].insert(known[i].begin(), {old_rows, Ranges::Before(arrived.begins, old[1])});
    const bool grows = layout->kept[pasts[i]].holds_all() && streams > 0;
    const int64_t rows = grows ? std::ranges::max(arrived.ends) : old[1];
    next_state.push_back(Reshape(LastRows(known[i], rows), old.With(1, rows)));
  }
  // A running figure goes on from its last result as it would from a first row.
  if (reach.feeds_back) known[0].push_back({*state, Ranges::Before(own.begins, 1)});

  Tensors outputs = ResultsOf(*this, inputs.first(count), known, arrived, own);
  outputs.resize(results);
  if (reach.feeds_back) next_state.push_back(LastRows({known[0].back(), {outputs[0], own}}, 1));
  outputs.insert(outputs.end(), next_state.begin(), next_state.end());
  return outputs;
}

Op CopyOp() { return Op::Of(CopyRowsOp{}); }

void CopyIfItPassesOn(const Graph& graph, Node& node) {
  if (!node.op.traits().passes_on || node.op.traits().linear) return;
  const Value& result = graph.values[node.outputs[0]];
  node = {.op = CopyOp(),
          .inputs = {node.inputs[0]},
          .outputs = node.outputs,
          .rowwise = !result.ragged(),
          .lined_up = {0},
          .dtype = result.type.dtype};
}

Op StartOp() { return Op::Of(StartMemoryOp{}); }

}  // namespace lode::internal
