// Positions in time, and the indices that are made of them. A `Gather` by such an index is a
// sliding window, which streams.
#include <algorithm>
#include <cmath>
#include <set>

#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/operators.h"

namespace lode::internal::onnx_import {
namespace {

// The slope of the result, if that is a ramp whose start is the result for the starts.
std::optional<int64_t> SlopeAfter(const Use& u) {
  static const std::set<std::string_view> kMoves = {"Cast",    "Expand",    "Reshape",
                                                    "Squeeze", "Transpose", "Unsqueeze"};
  const auto slope = [&](int i) {
    return Size(u.As<Ramp>(i) != nullptr ? u.As<Ramp>(i)->slope : 0);
  };
  if (kMoves.contains(u.op()) && u.As<Ramp>(0) != nullptr)
    return u.Int("to", 0) != onnx::TensorProto::BOOL ? std::optional(slope(0).number())
                                                     : std::nullopt;
  if (u.count() != 2 || !u.Has(0) || !u.Has(1)) return std::nullopt;
  const int other = u.As<Ramp>(0) != nullptr ? 1 : 0;
  const auto* number = u.As<Value>(other);
  if (number == nullptr || !number->known() || number->dtype() != DType::kInt64)
    return std::nullopt;
  if (u.op() == "Add") return (slope(0) + slope(1)).number();
  if (u.op() == "Sub") return (slope(0) - slope(1)).number();
  if (u.op() != "Mul" || !number->Uniform()) return std::nullopt;
  return (slope(1 - other) * u.IntsAt(other)[0]).number();
}

std::optional<Item> WindowsBy(const Use& u, const Ramp& index) {
  const Value x = u.In(0);
  const int axis = x.Axis(u.Int("axis", 0));
  const Time& time = *index.start.time;
  if (!x.InTime(axis) || index.slope <= 0 || index.start.dims[time.axis] != 1 ||
      index.start.dtype() != DType::kInt64)
    return std::nullopt;
  Dims taps = index.start.Plain().ToVector<int64_t>();
  if (taps.empty() || std::ranges::min(taps) < 0 || std::ranges::max(taps) > INT32_MAX)
    return std::nullopt;
  const int64_t first = std::ranges::min(taps);
  for (int64_t& tap : taps) tap -= first;
  const Value windows = WindowsInTime(x, first, index.slope, time.rows, std::ranges::max(taps) + 1);
  Dims others = index.start.dims;
  others.erase(others.begin() + time.axis);
  const Value taken =
      Regrouped(Moved(Taken(windows, x.rank(), taps), x.rank(), axis + 1), axis + 1, 1, others);
  return Moved(taken, axis, axis + time.axis);
}

// Joins the coordinates of an assignment such as `y[:, :, :3] = z`.
std::optional<Places> PlacesIn(const Use& u) {
  Values firsts;
  int coordinate = -1;
  for (int i = 0; i < u.count(); ++i) {
    const auto* ramp = u.As<Ramp>(i);
    const Value* own = ramp != nullptr ? &ramp->start : u.As<Value>(i);
    if (own == nullptr || !own->time || own->dims[own->time->axis] != 1) return std::nullopt;
    const Value& first = firsts.emplace_back(own->WithoutTime());
    if (!first.known() || first.dims.back() != 1) return std::nullopt;
    if (ramp == nullptr) continue;
    if (coordinate >= 0 || ramp->slope != 1 || first.Uniform() != 0.0) return std::nullopt;
    coordinate = i;
  }
  if (coordinate < 0) return std::nullopt;
  const int last = firsts[0].rank() - 1;
  if (firsts[0].Axis(u.Int("axis")) != last || u.As<Ramp>(coordinate)->start.InTime(last))
    return std::nullopt;
  return Places{std::get<Value>(RunOnValues(u)[0]), Joined(firsts, last), coordinate};
}

}  // namespace

Value Counted(const Size& count) {
  if (count.fixed()) return Value::Of(Arange(count.number()));
  return PositionsOf(Filled({count}, Tensor::Zeros({})));
}

Item RangeOf(const Use& u) {
  const Value delta = u.Known(2);
  const std::vector<Size> limit = u.As<Sizes>(1) != nullptr ? u.SizesAt(1) : std::vector<Size>();
  if (limit.empty()) {
    if (delta.dtype() == DType::kInt64) {
      const auto number = [&](int i) { return u.Known(i).Plain().Item<int64_t>(); };
      return Value::Of(Arange(number(0), number(1), number(2)));
    }
    return Value::Of(Cast(Arange(u.NumberAt(0), u.NumberAt(1), u.NumberAt(2)), delta.dtype()));
  }
  const std::optional<Size> first = Size::Of(u.NumberAt(0));
  const std::optional<Size> step = Size::Of(u.NumberAt(2));
  Needs(first && step && step->whole(), "along time, its step must be a whole number");
  const Size count = ((limit[0] - *first) / *step).Ceiling();
  Needs(count.grows(), "its length does not grow with the sequence");
  return Ramp{Filled({count}, u.Known(0).Plain()), step->number()};
}

std::optional<Items> OnRamps(const Use& u) {
  if (const std::optional<Places> places = u.op() == "Concat" ? PlacesIn(u) : std::nullopt)
    return Items{*places};
  const Ramp* ramp = u.As<Ramp>(0) != nullptr ? u.As<Ramp>(0) : u.As<Ramp>(1);
  if (ramp == nullptr) return std::nullopt;
  if (u.op() == "Gather" && u.As<Ramp>(1) != nullptr) {
    const std::optional<Item> windows = WindowsBy(u, *u.As<Ramp>(1));
    return windows ? std::optional(Items{*windows}) : std::nullopt;
  }
  if (u.op() == "GreaterOrEqual" && ramp == u.As<Ramp>(0) && ramp->slope == 1 &&
      ramp->start.rank() == 1 && ramp->start.Uniform() && KnownIn(u.Given(1)) != nullptr &&
      KnownIn(u.Given(1))->rank() == 0) {
    const double first = std::clamp(std::ceil(u.NumberAt(1) - *ramp->start.Uniform()), 0.0, 0x1p40);
    if (!std::isnan(first))
      return Items{Threshold{std::get<Value>(RunOnValues(u)[0]), static_cast<int64_t>(first)}};
  }
  const std::optional<int64_t> slope = SlopeAfter(u);
  if (!slope) return std::nullopt;
  Use of_start = u;
  of_start.operands[ramp == u.As<Ramp>(0) ? 0 : 1] = ramp->start;
  const Value start = std::get<Value>(RunOnValues(of_start)[0]);
  if (start.has_rows || !start.time) return std::nullopt;
  return Items{Ramp{start, *slope}};
}

}  // namespace lode::internal::onnx_import
