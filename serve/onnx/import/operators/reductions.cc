// Reductions, and what is made of them: softmax, normalisation and a loss.
#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/operators.h"

namespace lode::internal::onnx_import {
namespace {

using Reducer = std::function<Value(const Value&, const Axes&)>;
using AlongAxis = absl::FunctionRef<Tensor(const Tensor&, int)>;
using AlongRows = absl::FunctionRef<Tensor(const Tensor&)>;

// `function` gets these axes of each row as one. They all have size 1 afterwards.
Value WithinRow(const Value& x, const Axes& axes, AlongAxis function) {
  Dims dims = x.dims;
  for (const int axis : axes) dims[axis] = 1;
  if (axes.size() == 1) {
    const auto [all, along] = x.Around(axes[0]);
    return x.With(function(all, along), dims, x.order);
  }
  const Axes others = x.Others(axes);
  return x.With(function(x.Stored({others, x.Others(others)}), 2), dims, others);
}

Value WithoutReduced(Value y, const Axes& axes, const Use& u) {
  for (const int axis : std::views::reverse(axes))
    y = u.Int("keepdims", 1) != 0 ? y : Squeezed(y, axis);
  return y;
}

Operator Reducing(Reducer reducer) {
  return One([reducer = std::move(reducer)](const Use& u) {
    const Value x = u.In(0);
    Axes axes = SortedAxes(x, u.Ints("axes", 1));
    if (axes.empty() && u.Int("noop_with_empty_axes", 0) == 0) axes = AxesFrom(0, x.rank());
    return WithoutReduced(reducer(x, axes), axes, u);
  });
}

// `after` of the reduction of `before`; either may be null.
Operator Reducing(Reduction kind, Tensor (*before)(const Tensor&) = nullptr,
                  Tensor (*after)(const Tensor&) = nullptr) {
  return Reducing([=](const Value& x, const Axes& axes) {
    const Value y = Reduced(before != nullptr ? x.With(before(x.data)) : x, axes, kind);
    return after != nullptr ? y.With(after(y.data)) : y;
  });
}

Tensor Squared(const Tensor& x) { return x * x; }

Value LogOfExponentials(const Value& x, const Axes& axes) {
  if (std::ranges::none_of(axes, [&](int axis) { return x.InTime(axis); }))
    return WithinRow(x, axes, [](const Tensor& all, int axis) { return LogSumExp(all, axis); });
  const Value largest = Reduced(x, axes, Reduction::kMax);
  const Value less = x - largest;
  const Value sum = Reduced(less.With(Exp(less.data)), axes, Reduction::kSum);
  return largest + sum.With(Log(sum.data));
}

Value ProductAlong(Value x, const Axes& axes) {
  for (const int axis : axes) {
    for (int64_t size = x.SizeOf(axis).number(); size != 1; size = x.dims[axis]) {
      const int64_t half = std::max<int64_t>(CeilingOf(size, 2), 1);
      x = Padded(x, axis, 0, 2 * half - size, {.value = 1});
      x = Cut(x, axis, 0, half) * Cut(x, axis, half, 2 * half);
    }
  }
  return x;
}

Operator Position(bool largest) {
  return One([largest](const Use& u) {
    const Value given = u.In(0);
    const int axis = given.Axis(u.Int("axis", 0));
    const bool last = u.Int("select_last_index", 0) != 0;
    const Value x = last ? Flipped(given, axis) : given;
    Value y =
        x.InTime(axis)
            ? OverTime(x,
                       [&](const Tensor& rows) { return SequenceArgmax(largest ? rows : -rows); })
            : WithinRow(x, {axis}, [&](const Tensor& all, int along) {
                return largest ? Argmax(all, along) : Argmin(all, along);
              });
    if (last) y = ValueOf(Sizes{{x.SizeOf(axis) - 1}, {}}) - y;
    return WithoutReduced(y, {axis}, u);
  });
}

// A function that keeps the shape.
Value Along(const Value& x, int axis, AlongAxis in_row, AlongRows in_time) {
  if (x.InTime(axis)) return AlongTime(x, x.SizeOf(axis), in_time);
  const auto [all, along] = x.Around(axis);
  return x.With(in_row(all, along));
}

Operator Normalizing(Tensor (*in_row)(const Tensor&, int), Tensor (*in_time)(const Tensor&)) {
  return One([=](const Use& u) {
    const Value x = u.In(0);
    const int axis = x.Axis(u.Int("axis", u.opset() < 13 ? 1 : -1));
    if (u.opset() >= 13 || axis == x.rank() - 1) return Along(x, axis, in_row, in_time);
    // It used to take all the axes from that one on.
    const Dims last(x.dims.begin() + axis, x.dims.end());
    const Value flat = Regrouped(x, axis, x.rank() - axis, {ProductOf(last)});
    return Regrouped(Along(flat, axis, in_row, in_time), axis, 1, last);
  });
}

Value RunningSum(const Use& u) {
  Value x = u.In(0);
  const int axis = x.Axis(static_cast<int64_t>(u.Known(1).Plain().Item<int64_t>()));
  const bool reverse = u.Int("reverse", 0) != 0;
  if (reverse) x = Flipped(x, axis);
  if (u.Int("exclusive", 0) != 0) x = Padded(x, axis, 1, -1);
  x = Along(x, axis, CumulativeSum, SequenceCumulativeSum);
  return reverse ? Flipped(x, axis) : x;
}

// Mean 0 and variance 1 over some axes; then the mean, and 1 over the deviation.
Values Standardized(const Value& x, const Axes& axes, double epsilon) {
  const Value mean = Reduced(x, axes, Reduction::kMean);
  const Value centred = x - mean;
  const Value variance = Reduced(centred * centred, axes, Reduction::kMean);
  const Value scale = variance.With(Rsqrt(variance.data + epsilon));
  return {centred * scale, mean, scale};
}

Items LayerNormalized(const Use& u) {
  const Value x = u.In(0);
  const Axes axes = AxesFrom(x.Axis(u.Int("axis", -1)), x.rank());
  const double epsilon = u.Float("epsilon", 1e-5);
  const Value gain = u.In(1);
  const Value bias = u.Has(2) ? u.In(2) : Value::Number(0, x.dtype());
  const auto is_whole = [&](const Value& own) {
    return !own.has_rows && !own.time && own.dims == Dims(x.dims.begin() + axes[0], x.dims.end());
  };
  const bool over_time = x.time && x.time->axis >= axes[0];
  if (over_time || u.Gives(1) || u.Gives(2) || !is_whole(gain) || (u.Has(2) && !is_whole(bias))) {
    const Values all = Standardized(x, axes, epsilon);
    return {all[0] * gain + bias, all[1], all[2]};
  }
  const auto flat = [](const Value& own) { return own.AsWeight({AxesFrom(0, own.rank())}); };
  Axes order = x.Others(axes);
  const Tensor y =
      LayerNorm(x.Stored({order, axes}), flat(gain), u.Has(2) ? flat(bias) : Tensor(), {epsilon});
  order.insert(order.end(), axes.begin(), axes.end());
  return {x.With(y, x.dims, order)};
}

// A vector as [channels, 1, ...], to meet axis 1 of `x`.
Value ByChannel(const Value& vector, const Value& x) {
  Needs(vector.rank() == 1 && x.rank() >= 2, "it needs a batch, and a vector for its channels");
  return Regrouped(vector, 1, 0, Dims(x.rank() - 2, 1));
}

Value BatchNormalized(const Use& u) {
  Needs(u.Int("training_mode", 0) == 0 && !u.Gives(1),
        "it is in training mode; export the model for inference");
  const Value x = u.In(0);
  const Value mean = u.scope.ValueFor(u.Given(3), /*statistic=*/true);
  const Value variance = u.scope.ValueFor(u.Given(4), /*statistic=*/true);
  const Value scale = u.In(1) * variance.With(Rsqrt(variance.data + u.Float("epsilon", 1e-5)));
  return x * ByChannel(scale, x) + ByChannel(u.In(2) - mean * scale, x);
}

Value InstanceNormalized(const Use& u) {
  const Value x = u.In(0);
  const Value y = Standardized(x, AxesFrom(2, x.rank()), u.Float("epsilon", 1e-5))[0];
  return y * ByChannel(u.In(1), x) + ByChannel(u.In(2), x);
}

Value GroupNormalized(const Use& u) {
  const Value x = u.In(0);
  const int64_t groups = u.Int("num_groups");
  Needs(groups > 0, "it has ", groups, " groups");
  const Value grouped = Regrouped(x, x.Axis(1), 1, {groups, x.dims[1] / groups});
  const Value y = Standardized(grouped, AxesFrom(2, grouped.rank()), u.Float("epsilon", 1e-5))[0];
  // Before opset 21, the scale and the bias are by group.
  if (u.opset() < 21)
    return Regrouped(y * ByChannel(u.In(1), y) + ByChannel(u.In(2), y), 1, 2, {x.dims[1]});
  return Regrouped(y, 1, 2, {x.dims[1]}) * ByChannel(u.In(1), x) + ByChannel(u.In(2), x);
}

Value UnitNormalized(const Use& u) {
  const Value x = u.In(0);
  const bool squares = u.Int("p", 2) == 2;
  const Value sum = Reduced(x.With(squares ? Squared(x.data) : Abs(x.data)),
                            {x.Axis(u.Int("axis", -1))}, Reduction::kSum);
  const Tensor positive = Where(Equal(sum.data, 0), 1, sum.data);
  return x / sum.With(squares ? Sqrt(positive) : positive);
}

Items CrossEntropyOf(const Use& u) {
  const Value scores = u.In(0);
  const Value logs = Along(scores, scores.Axis(1), LogSoftmax, SequenceLogSoftmax);
  const Value labels = Unsqueezed(u.In(1), 1);
  Value weights = Map(labels, ByChannel(Counted(scores.dims[1]), scores), Equal);
  if (u.Find("ignore_index") != nullptr)
    weights =
        weights * labels.With(NotEqual(labels.data, static_cast<double>(u.Int("ignore_index"))));
  const Value counts = weights;
  weights = weights.With(Cast(weights.data, scores.dtype()));
  if (u.Has(2)) weights = weights * ByChannel(u.In(2), scores);
  const std::string reduction = u.String("reduction", "mean");
  const Axes axes = reduction == "none" ? Axes{1} : AxesFrom(0, scores.rank());
  const Value terms =
      Chosen(counts, logs.With(-logs.data) * weights, Value::Number(0, scores.dtype()));
  Value loss = Reduced(terms, axes, Reduction::kSum);
  if (reduction == "mean") loss = loss / Reduced(weights, axes, Reduction::kSum);
  return {Regrouped(loss, axes[0], static_cast<int>(axes.size()), {}), logs};
}

}  // namespace

Value Reduced(const Value& x, const Axes& axes, Reduction kind) {
  Axes within = axes;
  std::erase_if(within, [&](int axis) { return x.dims[axis] == 1; });
  Value y = x;
  if (!within.empty()) {
    y = WithinRow(x, within, [&](const Tensor& all, int axis) {
      if (kind == Reduction::kSum) return Sum(all, axis);
      if (kind == Reduction::kMean)
        return IsFloat(all.dtype()) ? Mean(all, axis)
                                    : Sum(all, axis) / static_cast<double>(all.dim(axis));
      Needs(all.dim(axis) > 0, "it takes an extreme of nothing");
      return kind == Reduction::kMax ? Max(all, axis) : Min(all, axis);
    });
  }
  if (std::ranges::none_of(axes, [&](int axis) { return x.InTime(axis); })) return y;
  y.time->inner = 1;
  return OverTime(y, [&](const Tensor& rows) {
    if (kind == Reduction::kMin) return -SequencePool(-rows, Pool::kMax);
    return SequencePool(rows, kind == Reduction::kSum    ? Pool::kSum
                              : kind == Reduction::kMean ? Pool::kMean
                                                         : Pool::kMax);
  });
}

Operators ReductionOperators() {
  return {
      {"ReduceSum", Reducing(Reduction::kSum)},
      {"ReduceMean", Reducing(Reduction::kMean)},
      {"ReduceMax", Reducing(Reduction::kMax)},
      {"ReduceMin", Reducing(Reduction::kMin)},
      {"ReduceL1", Reducing(Reduction::kSum, Abs)},
      {"ReduceL2", Reducing(Reduction::kSum, Squared, Sqrt)},
      {"ReduceSumSquare", Reducing(Reduction::kSum, Squared)},
      {"ReduceLogSum", Reducing(Reduction::kSum, nullptr, Log)},
      {"ReduceLogSumExp", Reducing(LogOfExponentials)},
      {"ReduceProd", Reducing(ProductAlong)},
      {"ArgMax", Position(/*largest=*/true)},
      {"ArgMin", Position(/*largest=*/false)},
      {"Softmax", Normalizing(Softmax, SequenceSoftmax)},
      {"LogSoftmax", Normalizing(LogSoftmax, SequenceLogSoftmax)},
      {"CumSum", One(RunningSum)},
      {"LayerNormalization", LayerNormalized},
      {"BatchNormalization", One(BatchNormalized)},
      {"InstanceNormalization", One(InstanceNormalized)},
      {"GroupNormalization", One(GroupNormalized)},
      {"LpNormalization", One(UnitNormalized)},
      {"SoftmaxCrossEntropyLoss", CrossEntropyOf},
  };
}

}  // namespace lode::internal::onnx_import
