// `RNN`, `GRU` and `LSTM`. In their usual forms the cells have the ops of Lode's own, in the same
// order, so that an export knows them again.
#include <algorithm>
#include <functional>
#include <optional>

#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/operators.h"
#include "lode/serve/onnx/import/recur.h"

namespace lode::internal::onnx_import {
namespace {

using Activation = std::function<Tensor(const Tensor&)>;

// Those of all directions, each after the clipping.
std::vector<Activation> ActivationsOf(const Use& u, std::vector<std::string> names,
                                      int64_t directions) {
  const size_t each = names.size();
  if (const onnx::AttributeProto* listed = u.Find("activations"))
    names.assign(listed->strings().begin(), listed->strings().end());
  std::map<std::string, int> taken;
  const auto next = [&](const char* name, double otherwise) {
    const onnx::AttributeProto* list = u.Find(name);
    return list != nullptr && taken[name] < list->floats_size() ? list->floats(taken[name]++)
                                                                : otherwise;
  };
  Needs(names.size() == each || names.size() == 2 * each, "it has ", names.size(), " activations");
  std::vector<Activation> all;
  for (size_t i = 0; i < each * directions; ++i) {
    const std::string& name = names[i % names.size()];
    Activation own = name == "Sigmoid" ? Sigmoid
                     : name == "Tanh"  ? Tanh
                     : name == "Relu"  ? Relu
                                       : nullptr;
    if (name == "Softsign") own = [](const Tensor& x) { return x / (1 + Abs(x)); };
    if (name == "LeakyRelu")
      own = [slope = next("activation_alpha", 0.01)](const Tensor& x) {
        return LeakyRelu(x, slope);
      };
    if (name == "HardSigmoid") {
      own = [slope = next("activation_alpha", 0.2), offset = next("activation_beta", 0.5)](
                const Tensor& x) { return Clamp(slope * x + offset, 0, 1); };
    }
    Needs(own != nullptr, "Lode has no activation ", Quoted(name), " for a recurrence");
    all.push_back(own);
  }
  return all;
}

// One direction of a layer. Its tensors are [rows, width], or [rows, batch, width].
class Cell {
 public:
  // `gates` are ONNX's, in the order in which Lode has them.
  Cell(const Use& u, int64_t direction, const Dims& gates, absl::Span<const Activation> activations)
      : u_(u), direction_(direction), gates_(gates), activations_(activations) {
    from_input_ = ByGate(Own(1));
    from_hidden_ = ByGate(Own(2));
    if (u.Has(3)) {
      const Value both = Own(3);
      const int64_t half = both.dims[both.Axis(0)] / 2;
      input_bias_ = ByGate(Cut(both, 0, 0, half));
      hidden_bias_ = ByGate(Cut(both, 0, half, 2 * half));
    }
    if (u.Has(7)) peepholes_ = Split(Own(7).AsWeight({{0}}), 3, 0);
  }

  std::vector<Tensor> Next(const Tensor& x, const std::vector<Tensor>& state) const {
    if (gates_.size() == 4) return NextOfLstm(x, state[0], state[1]);
    if (gates_.size() == 3) return {NextOfGru(x, state[0])};
    return {Activated(0, FromInput(x) + FromHidden(state[0]))};
  }

 private:
  Value Own(int i) const {
    const Value all = u_.In(i);
    return Squeezed(Cut(all, all.Axis(0), direction_, direction_ + 1), 0);
  }

  Tensor ByGate(const Value& weight) const {
    const int64_t size = weight.dims[weight.Axis(0)] / std::ssize(gates_);
    const Tensor all = weight.rank() == 1 ? weight.AsWeight({{0}}) : weight.AsWeight({{0}, {1}});
    std::vector<Tensor> parts;
    for (const int64_t gate : gates_)
      parts.push_back(Slice(all, gate * size, (gate + 1) * size, 0));
    return parts.size() == 1 ? all : Concat(parts, 0);
  }

  Tensor FromInput(const Tensor& x) const { return Affine(x, from_input_, input_bias_); }
  Tensor FromHidden(const Tensor& h) const { return Affine(h, from_hidden_, hidden_bias_); }
  static std::vector<Tensor> Gates(const Tensor& all, int count) {
    return Split(all, count, all.rank() - 1);
  }

  Tensor Activated(int i, const Tensor& x) const {
    const double limit = u_.Float("clip", 0);
    return activations_[i](u_.Find("clip") != nullptr ? Clamp(x, -limit, limit) : x);
  }

  Tensor NextOfGru(const Tensor& x, const Tensor& h) const {
    const std::vector<Tensor> of_input = Gates(FromInput(x), 3);
    const std::vector<Tensor> of_hidden = Gates(FromHidden(h), 3);
    const Tensor reset = Activated(0, of_input[0] + of_hidden[0]);
    const Tensor update = Activated(0, of_input[1] + of_hidden[1]);
    const auto third = [](const Tensor& all) { return all.defined() ? Split(all, 3, 0)[2] : all; };
    const Tensor kept = u_.Int("linear_before_reset", 0) != 0
                            ? reset * of_hidden[2]
                            : Affine(reset * h, third(from_hidden_), third(hidden_bias_));
    const Tensor candidate = Activated(1, of_input[2] + kept);
    return candidate + update * (h - candidate);
  }

  std::vector<Tensor> NextOfLstm(const Tensor& x, const Tensor& h, const Tensor& c) const {
    const std::vector<Tensor> sums = Gates(FromInput(x) + FromHidden(h), 4);
    const auto gate = [&](int i, int peephole, const Tensor& cell) {
      return Activated(0, peepholes_.empty() ? sums[i] : sums[i] + peepholes_[peephole] * cell);
    };
    const Tensor input = gate(0, 0, c);
    const Tensor forget = u_.Int("input_forget", 0) != 0 ? 1 - input : gate(1, 2, c);
    const Tensor next = forget * c + input * Activated(1, sums[2]);
    return {gate(3, 1, next) * activations_[2](next), next};
  }

  const Use& u_;
  const int64_t direction_;
  const Dims& gates_;
  const absl::Span<const Activation> activations_;
  Tensor from_input_, from_hidden_, input_bias_, hidden_bias_;
  std::vector<Tensor> peepholes_;
};

// A batch of one needs no axis, and its gates are then views.
Tensor ForCell(const Value& x) { return x.dims[0] == 1 ? x.Stored({{1}}) : x.Stored({{0}, {1}}); }

// [batch]: how many steps of each item count. None if all do.
std::optional<Value> StepsOfEach(const Use& u, const Value& x) {
  if (!u.Has(4)) return std::nullopt;
  const std::optional<Sizes> sizes = SizesIn(u.Given(4));
  const auto is_whole = [&](const Size& size) { return Alike(size, x.SizeOf(0)); };
  if (sizes && std::ranges::all_of(sizes->all, is_whole)) return std::nullopt;
  return u.In(4);
}

// The last states, and then the outputs [steps, batch, hidden].
Values RunDirection(const Use& u, const Cell& cell, const Value& x, Values states, bool reverse) {
  Values inputs = {x};
  if (const std::optional<Value> steps = StepsOfEach(u, x)) {
    inputs.push_back(Unsqueezed(Map(Unsqueezed(Counted(x.SizeOf(0)), 1), *steps, Less), 2));
    // ONNX Runtime leaves an item that has no steps with zeros, whatever its initial state.
    const Value any = Unsqueezed(Map(Value::Number(0, DType::kInt64), *steps, Less), 1);
    for (Value& state : states) {
      if (state.Uniform() != 0.0) state = Chosen(any, state, Value::Number(0, x.dtype()));
    }
  }
  return Recur(u.scope.like(), inputs, states, reverse,
               [&](const Rows& rows, const Values& old, const Values& now) {
                 Values all = old;
                 all.push_back(now[0]);
                 if (std::ranges::none_of(all, &Value::has_rows))
                   all.back() = WithRows(now[0], rows.like);
                 all = Aligned(all, /*all_rows=*/true);
                 std::vector<Tensor> tensors(old.size());
                 for (size_t i = 0; i < old.size(); ++i) tensors[i] = ForCell(all[i]);
                 tensors = cell.Next(ForCell(all.back()), tensors);
                 Values results;
                 for (size_t i = 0; i < old.size(); ++i) {
                   const Value next = all[i].With(tensors[i], all[i].dims, {0, 1});
                   results.push_back(now.size() > 1 ? Chosen(now[1], next, old[i]) : next);
                 }
                 results.push_back(now.size() > 1
                                       ? Chosen(now[1], results[0], Value::Number(0, x.dtype()))
                                       : results[0]);
                 return results;
               });
}

// [batch, hidden], with the batch in time if that of `x` is.
Value StartOf(const Use& u, int i, const Value& x, int64_t direction, int64_t hidden) {
  Value start = Value::Of(Tensor::Zeros({x.dims[1], hidden}, x.dtype()));
  if (u.Has(i)) {
    Value all = u.In(i);
    Needs(all.rank() == 3, "its initial state has ", all.rank(), " axes");
    if (u.Int("layout", 0) != 0) all = Moved(all, 1, 0);
    const Value own = Squeezed(Cut(all, 0, direction, direction + 1), 0);
    if (own.has_rows || (own.Uniform() != 0.0 && !own.time)) start = own;
    if (!own.has_rows && own.Uniform() != 0.0 && own.time)
      start = start + Value::Of(own.AsWeight({{0}, {1}}));
  }
  Needs(start.dims == Dims{x.dims[1], hidden}, "its initial state is ", Shape(start.dims));
  if (x.InTime(1) && !start.has_rows)
    start.time = {0, x.time->rows, x.time->inner, WithRows(x).data};
  return start;
}

Operator Layer(Dims gates, std::vector<std::string> usual) {
  return [gates = std::move(gates), usual = std::move(usual)](const Use& u) {
    const std::string direction = u.String("direction", "forward");
    const int64_t directions = direction == "bidirectional" ? 2 : 1;
    const std::vector<Activation> activations = ActivationsOf(u, usual, directions);
    const bool batch_first = u.Int("layout", 0) != 0;
    Value x = u.In(0);
    const std::vector<Size> recurrent = ShapeOfItem(u.Given(2));
    Needs(x.rank() == 3 && recurrent.size() == 3 && !x.InTime(2),
          "its input or its weights do not have 3 axes");
    if (batch_first) x = Moved(x, 1, 0);
    const int memories = gates.size() == 4 ? 2 : 1;
    std::vector<Values> results(1 + memories);
    for (int64_t d = 0; d < directions; ++d) {
      const Cell cell(u, d, gates,
                      absl::MakeSpan(activations).subspan(d * usual.size(), usual.size()));
      Values states;
      for (int m = 0; m < memories; ++m)
        states.push_back(StartOf(u, 5 + m, x, d, recurrent[2].number()));
      const Values run = RunDirection(u, cell, x, states, d == 1 || direction == "reverse");
      results[0].push_back(Unsqueezed(run.back(), 1));
      for (int m = 0; m < memories; ++m) results[1 + m].push_back(Unsqueezed(run[m], 0));
    }
    Items items;
    for (int i = 0; i <= memories; ++i) {
      // The directions lie side by side within each step of each item, as their readers want them.
      const int axis = i == 0 ? 1 : 0;
      for (Value& part : results[i]) part = Moved(part, axis, axis + 1);
      const Value all = Moved(Joined(results[i], axis + 1), axis + 1, axis);
      items.emplace_back(batch_first ? Moved(all, axis + 1, 0) : all);
    }
    return items;
  };
}

}  // namespace

Operators RecurrentOperators() {
  return {
      {"RNN", Layer({0}, {"Tanh"})},
      {"GRU", Layer({1, 0, 2}, {"Sigmoid", "Tanh"})},
      {"LSTM", Layer({0, 2, 3, 1}, {"Sigmoid", "Tanh", "Tanh"})},
  };
}

}  // namespace lode::internal::onnx_import
