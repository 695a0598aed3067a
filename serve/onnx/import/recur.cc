#include "lode/serve/onnx/import/recur.h"

#include <algorithm>
#include <utility>

#include "lode/lode.h"
#include "lode/ops/sequence/reshape.h"
#include "lode/serve/onnx/import/moves.h"

namespace lode::internal::onnx_import {
namespace {

Tensor Flat(const Value& x) { return x.Stored({AxesFrom(0, x.rank())}); }

// `x` on rows that a recurrence has made. Any axis of time only tells how ONNX sees them.
Value OnRows(const Value& x, const Tensor& like) {
  Value y = WithRows(x.WithoutTime(), like);
  y.time = x.time;
  return y;
}

// The places of axis 0 as the rows of a sequence.
Value AsSlices(const Value& x) {
  const Axes others = x.Others({0});
  Dims dims = x.dims;
  dims[0] = 1;
  return Squeezed(x.With(RowsAsSequences(x.Stored({{0}, others})), dims, others), 0);
}

Value Stacked(const Value& slices, int64_t count) {
  const Value one = Unsqueezed(slices, 0);
  Axes order = one.Others({0});
  order.insert(order.begin(), 0);
  Dims dims = one.dims;
  dims[0] = count;
  return one.With(SequencesAsRows(slices.data, count), dims, order);
}

Values RecurInTime(const Values& inputs, const Values& states, bool reverse, Turn turn) {
  Values slices;
  for (const Value& input : inputs) {
    Needs(input.InTime(0), "one of its inputs runs along time, and another does not");
    slices.push_back(Squeezed(AsSequence(input).WithoutTime(), 0));
  }
  const auto for_each = [](const Value& x) {
    Needs(!x.time, "its step reads a whole sequence");
    return x;
  };
  for (const Value& state : states) for_each(state);
  Values results = RecurOverRows(slices, states, reverse, for_each, turn);
  for (size_t i = states.size(); i < results.size(); ++i) {
    results[i] = Unsqueezed(results[i], 0);
    results[i].time = {0, inputs[0].SizeOf(0)};
  }
  return results;
}

// The axis lies within the rows of a step.
Values RecurInStep(const Rows& rows, Values inputs, const Values& states, bool reverse, Turn turn) {
  const int64_t count = inputs[0].dims[0];
  for (Value& input : inputs) input = AsSlices(OnRows(input, rows.like));
  const auto as_it_is = [](const Value& x) { return x; };
  Values results = RecurOverRows(inputs, states, reverse, rows.bring ? rows.bring : as_it_is, turn);
  for (size_t i = states.size(); i < results.size(); ++i) results[i] = Stacked(results[i], count);
  return results;
}

// The axis lies within rows that are not a step's yet. As in `WithinRows`, they become one's.
Values RecurInRows(const Tensor& like, Values inputs, Values states, bool reverse, Turn turn) {
  const auto in_time =
      std::ranges::find_if(inputs, [](const Value& x) { return x.time.has_value(); });
  const bool timed = in_time != inputs.end();
  const Tensor rows = timed ? WithRows(*in_time).data : like;
  const auto as_sequences = [&](const Tensor& x) {
    return timed ? x : RowsAsSequences(Unsqueeze(x, 1));
  };
  const Tensor carrier = as_sequences(rows);
  Values results;
  const RnnResult run = DynamicRnn(carrier.lod(), [&](Step& step) {
    const auto bring = [&](const Value& x) {
      if (!x.has_rows) return x;
      Needs(timed || !x.time, "its step reads a whole sequence");
      return x.With(x.time ? step.Input(x.data) : step.Static(x.data));
    };
    std::ranges::transform(inputs, inputs.begin(), bring);
    std::ranges::transform(states, states.begin(), bring);
    results = RecurInStep({step.Input(carrier), bring}, inputs, states, reverse, turn);
    for (const Value& result : results) step.Output(result.data);
  });
  for (size_t i = 0; i < results.size(); ++i) {
    Needs(results[i].time.has_value() == timed, "one of its results has no axis of time");
    results[i].data = timed ? run.outputs[i] : run.outputs[i].WithLoD({});
  }
  return results;
}

// One step on zeros tells the shapes of the outputs.
Values WithNoSteps(const Tensor& like, Values inputs, Values states, Turn turn) {
  for (Value& input : inputs) input = Padded(input, 0, 0, 1);
  const Values results = Recur(like, inputs, states, /*reverse=*/false, turn);
  for (size_t i = states.size(); i < results.size(); ++i)
    states.push_back(Cut(results[i], 0, 0, 0));
  return states;
}

}  // namespace

Values RecurOverRows(const Values& slices, const Values& states, bool reverse,
                     const std::function<Value(const Value&)>& for_each, Turn turn) {
  Values results;
  const auto function = [&](Step& step) {
    Values now;
    for (const Value& slice : slices) now.push_back(slice.With(step.Input(slice.data)));
    std::vector<StepMemory> memories;
    Values previous;
    for (const Value& state : states) {
      memories.push_back(state.Uniform() == 0.0 ? step.Memory(ProductOf(state.dims), state.dtype())
                                                : step.Memory(Flat(state)));
      previous.push_back(
          state.With(memories.back().previous(), state.dims, AxesFrom(0, state.rank())));
      previous.back().has_rows = true;
    }
    const Rows rows = {now[0].data, [&](const Value& outer) {
                         const Value own = for_each(outer);
                         return own.With(step.Static(own.data));
                       }};
    results = turn(rows, previous, now);
    Needs(results.size() >= states.size(), "its step gives too few results");
    for (size_t i = 0; i < results.size(); ++i) {
      const Value next = OnRows(results[i], rows.like);
      results[i] = i < states.size() ? previous[i] : next.With(next.data);
      if (i >= states.size()) {
        step.Output(next.Stored({next.order}));
        continue;
      }
      Needs(next.dims == states[i].dims, "state ", i, " is ", Shape(states[i].dims),
            ", but becomes ", Shape(next.dims));
      memories[i].Update(Flat(next));
    }
  };
  const RnnResult run = DynamicRnn(slices[0].data.lod(), function, {.reverse = reverse});
  for (size_t i = 0; i < results.size(); ++i)
    results[i].data = i < states.size() ? run.finals[i] : run.outputs[i - states.size()];
  return results;
}

Values Recur(const Tensor& like, const Values& inputs, const Values& states, bool reverse,
             Turn turn) {
  for (const Value& input : inputs) Needs(input.rank() > 0, "it cannot run over a scalar");
  if (inputs[0].InTime(0)) return RecurInTime(inputs, states, reverse, turn);
  const int64_t count = inputs[0].dims[0];
  for (const Value& input : inputs) {
    Needs(!input.InTime(0) && input.dims[0] == count, "its inputs differ in their number of steps");
  }
  if (count == 0) return WithNoSteps(like, inputs, states, turn);
  if (count > 1) {
    return Access::IsSymbol(like) ? RecurInStep({like}, inputs, states, reverse, turn)
                                  : RecurInRows(like, inputs, states, reverse, turn);
  }
  Values slices;
  for (const Value& input : inputs) slices.push_back(Squeezed(input, 0));
  Values results = turn({like}, states, slices);
  Needs(results.size() >= states.size(), "its step gives too few results");
  for (size_t i = states.size(); i < results.size(); ++i) results[i] = Unsqueezed(results[i], 0);
  return results;
}

}  // namespace lode::internal::onnx_import
