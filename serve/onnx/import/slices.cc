// The moves that cut, pad and join along any axis.
#include <algorithm>
#include <memory>
#include <utility>

#include "lode/lode.h"
#include "lode/ops/sequence/reshape.h"
#include "lode/serve/onnx/import/moves.h"

namespace lode::internal::onnx_import {
namespace {

// A slice of parts that are joined is some of those parts. That spares a model the copies of a
// cache which it updates piece by piece.
std::optional<Value> TrimmedParts(Values parts, int axis, int64_t front, int64_t back) {
  for (int64_t* count : {&front, &back}) {
    while (*count > 0 && parts.size() > 1) {
      const auto end = count == &front ? parts.begin() : parts.end() - 1;
      if (end->InTime(axis)) return std::nullopt;
      const int64_t taken = std::min(*count, end->dims[axis]);
      *count -= taken;
      if (taken == end->dims[axis]) {
        parts.erase(end);
      } else {
        *end = count == &front ? Trimmed(*end, axis, taken, 0) : Trimmed(*end, axis, 0, taken);
      }
    }
  }
  return Trimmed(Joined(parts, axis), axis, front, back);
}

// Constants at the ends are padding, which streams.
Value JoinedInTime(const Values& parts, int axis) {
  const auto is_padding = [](const Value& part) { return !part.time && part.Uniform(); };
  if (parts.size() == 1) return parts[0];
  if (is_padding(parts.front())) {
    return Padded(JoinedInTime({parts.begin() + 1, parts.end()}, axis), axis,
                  parts.front().dims[axis], 0, {.value = *parts.front().Uniform()});
  }
  if (is_padding(parts.back())) {
    return Padded(JoinedInTime({parts.begin(), parts.end() - 1}, axis), axis, 0,
                  parts.back().dims[axis], {.value = *parts.back().Uniform()});
  }
  const Value lead =
      AsSequence(*std::ranges::find_if(parts, [](const Value& x) { return x.time.has_value(); }));
  const Axes others = lead.Others({axis});
  std::vector<Tensor> sequences;
  Size rows = 0;
  for (const Value& part : parts) {
    Needs(!part.time || part.InTime(axis), "its operands have time along different axes");
    rows = rows + part.SizeOf(axis).AsCount();
    sequences.push_back(
        part.time
            ? AsSequence(part).Stored({others})
            : RowsAsSequences(WithRows(part, SequenceLengths(lead.data)).Stored({{axis}, others})));
  }
  return AlongTime(lead, rows, [&](const Tensor& /*rows*/) { return SequenceConcat(sequences); });
}

Value JoinedInRows(Values parts, int axis) {
  parts = Aligned(std::move(parts), /*all_rows=*/true);
  const Value lead =
      *std::ranges::max_element(parts, {}, [&](const Value& x) { return x.dims[axis]; });
  const auto place = std::ranges::find(lead.order, axis);
  std::vector<Axes> groups = {{lead.order.begin(), place}, {axis}, {place + 1, lead.order.end()}};
  const int along = lead.Around(axis).second;
  if (along == 1) groups.erase(groups.begin());
  // The axes after it need none of their own.
  const Axes after = groups.back();
  groups.pop_back();
  groups.back().insert(groups.back().end(), after.begin(), after.end());
  std::vector<Tensor> tensors;
  int64_t total = 0;
  for (const Value& part : parts) {
    tensors.push_back(part.Stored(groups));
    total += part.dims[axis];
  }
  return lead.Resized(Concat(tensors, along), axis, total);
}

}  // namespace

Value WithShortcut(Value result, Values held, Trim trim) {
  constexpr int kDeepest = 16;
  int depth = 1;
  for (Value& x : held) {
    if (x.shortcut && x.shortcut->depth == kDeepest) x.shortcut.reset();
    if (x.shortcut) depth = std::max(depth, x.shortcut->depth + 1);
  }
  result.shortcut = std::make_shared<const Shortcut>(
      Shortcut{std::bind_front(std::move(trim), std::move(held)), depth});
  return result;
}

Value Trimmed(const Value& x, int axis, int64_t front, int64_t back) {
  if (front == 0 && back == 0) return x;
  const Size left = x.SizeOf(axis) - front - back;
  Needs(left.grows() || left.number() >= 0, "it cuts more off an axis than that has");
  if (x.shortcut && !Alike(left, 0)) {
    if (std::optional<Value> part = x.shortcut->trim(axis, front, back)) return *std::move(part);
  }
  if (x.InTime(axis)) {
    return AlongTime(x, left,
                     [&](const Tensor& rows) { return SequenceExtend(rows, -front, -back); });
  }
  const auto [all, along] = x.Around(axis);
  const Value part =
      x.Resized(Slice(all, front, front + left.number(), along), axis, left.number());
  return WithShortcut(part, {x}, [=](const Values& whole, int again, int64_t more, int64_t less) {
    return again == axis ? std::optional(Trimmed(whole[0], axis, front + more, back + less))
                         : std::nullopt;
  });
}

Value Cut(const Value& x, int axis, int64_t begin, int64_t end, int64_t step) {
  Needs(!x.InTime(axis), "it cannot work along the axis of time");
  Needs(begin >= 0 && begin <= end && end <= x.dims[axis], "[", begin, ", ", end,
        ") is not a range of an axis of size ", x.dims[axis]);
  if (step == 1 || end - begin <= step)
    return Trimmed(x, axis, begin, x.dims[axis] - (step == 1 ? end : std::min(end, begin + 1)));
  const auto [all, along] = x.Around(axis);
  return x.Resized(Slice(all, begin, end, along, step), axis, CeilingOf(end - begin, step));
}

Value Flipped(const Value& x, int axis) {
  if (x.InTime(axis))
    return AlongTime(x, x.SizeOf(axis), [](const Tensor& rows) { return SequenceReverse(rows); });
  const auto [all, along] = x.Around(axis);
  return x.dims[axis] == 1 ? x : x.With(Flip(all, along));
}

Value Taken(const Value& x, int axis, const Dims& index) {
  if (index.empty()) return Cut(x, axis, 0, 0);
  const int64_t step = index.size() > 1 ? index[1] - index[0] : 1;
  const auto jumps = [&](int64_t a, int64_t b) { return b - a != step; };
  if (step > 0 && std::ranges::adjacent_find(index, jumps) == index.end())
    return Cut(x, axis, index.front(), index.back() + 1, step);
  Needs(!x.InTime(axis), "it cannot work along the axis of time");
  const auto [all, along] = x.Around(axis);
  return x.Resized(Gather(all, Tensor::From<int64_t>(index), along), axis, std::ssize(index));
}

Value Padded(const Value& x, int axis, int64_t before, int64_t after,
             const ExtendOptions& options) {
  if (std::min(before, after) < 0) {
    return Trimmed(
        Padded(x, axis, std::max<int64_t>(before, 0), std::max<int64_t>(after, 0), options), axis,
        std::max<int64_t>(-before, 0), std::max<int64_t>(-after, 0));
  }
  if (before == 0 && after == 0) return x;
  const Size size = x.SizeOf(axis).AsCount() + before + after;
  if (x.InTime(axis)) {
    return AlongTime(
        x, size, [&](const Tensor& rows) { return SequenceExtend(rows, before, after, options); });
  }
  const auto [all, along] = x.Around(axis);
  return x.Resized(Pad(all, before, after, {along, options.mode, options.value}), axis,
                   size.number());
}

Value Joined(Values parts, int axis) {
  const Value first = parts[0];
  bool in_time = false;
  for (const Value& part : parts) {
    Needs(part.rank() == first.rank(), "its operands have ", first.rank(), " and ", part.rank(),
          " axes");
    for (int other = 0; other < part.rank(); ++other) {
      Needs(other == axis || part.InTime(other) || first.InTime(other) ||
                part.dims[other] == first.dims[other],
            "sizes differ off axis ", axis, ": ", Shape(first.dims), " and ", Shape(part.dims));
    }
    in_time |= part.InTime(axis);
  }
  std::erase_if(parts, [&](const Value& part) { return part.dims[axis] == 0; });
  if (parts.size() <= 1) return parts.empty() ? first : parts[0];
  constexpr size_t kMostInTime = 64;
  Needs(!in_time || parts.size() <= kMostInTime, "it joins over ", kMostInTime, " parts in time");
  const Value whole = in_time ? JoinedInTime(parts, axis) : JoinedInRows(parts, axis);
  return WithShortcut(whole, parts, [=](Values held, int cut, int64_t front, int64_t back) {
    return cut == axis ? TrimmedParts(std::move(held), axis, front, back) : std::nullopt;
  });
}

}  // namespace lode::internal::onnx_import
