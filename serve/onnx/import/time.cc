// The moves along the axis of time.
#include <algorithm>
#include <utility>

#include "lode/lode.h"
#include "lode/ops/sequence/reshape.h"
#include "lode/serve/onnx/import/moves.h"

namespace lode::internal::onnx_import {
namespace {

// What exporters write for "to the end" is at least this.
constexpr int64_t kToTheEnd = INT32_MAX;
// So many first rows are a limit to the length, and stay a sequence. Fewer are a fixed size.
constexpr int64_t kLeastCap = 16;

// The rows to cut off the end of `rows`, so that just `count` windows fit; if there is such a
// number.
std::optional<int64_t> RestAfter(const Size& rows, int64_t step, const Size& count, int64_t size) {
  if (rows.length() != count.length()) return std::nullopt;
  const auto bounds = (rows - size - (count - 1) * step).Bounds();
  if (!bounds || bounds->second - bounds->first >= step) return std::nullopt;
  return bounds->first;
}

// The rows [begin, end) of each sequence, as far as it has them. This does not stream.
Value CutForEach(const Value& x, const Size& begin, const Size& end, const Size& rows) {
  return AlongTime(x, rows, [&](const Tensor& all) {
    const Tensor lengths = SequenceLengths(all);
    const auto within = [&](const Size& place) {
      return Minimum(lengths, Maximum(place.ForEachSequence(DType::kInt64), 0));
    };
    const Tensor first = within(begin);
    return SequenceSlice(all, first, Maximum(within(end) - first, 0));
  });
}

}  // namespace

Value AlongTime(const Value& x, const Size& rows,
                absl::FunctionRef<Tensor(const Tensor&)> function) {
  Value y = AsSequence(x);
  y = y.With(function(y.Stored({y.order})));
  y.time->rows = rows;
  return y;
}

Value OverTime(const Value& x, absl::FunctionRef<Tensor(const Tensor&)> function) {
  return AlongTime(x, 1, function).WithoutTime();
}

Value PositionsOf(const Value& like) {
  const Value rows = AsSequence(like);
  Value positions = rows.With(SequencePositions(rows.data), {1}, {});
  positions.time->axis = 0;
  return positions;
}

Value ByPosition(const Value& table, int axis, const Value& like) {
  Needs(!table.has_rows && !table.time, "an operand has the fixed size ", table.dims[axis],
        " along the axis of time");
  if (table.Uniform()) return Cut(table, axis, 0, 1);
  const Value positions = PositionsOf(like);
  Value y = table.Resized(Gather(table.AsWeight({{axis}, table.Others({axis})}), positions.data),
                          axis, 1);
  y.has_rows = true;
  y.time = {axis, positions.time->rows};
  return y;
}

Value WindowsInTime(const Value& x, int64_t first, int64_t step, const Size& count, int64_t size) {
  const int axis = x.time->axis;
  const std::optional<int64_t> rest = RestAfter(x.SizeOf(axis) - first, step, count, size);
  const Size needed = (count - 1) * step + size;
  const Value part =
      rest ? Padded(x, axis, -first, -*rest) : CutForEach(x, first, needed + first, needed);
  if (size == 1 && step == 1) return Unsqueezed(part, x.rank());
  Value y = AlongTime(part, count, [&](const Tensor& rows) {
    return SequenceWindows(rows, size, {.stride = step, .padding = 0});
  });
  y.dims.push_back(size);
  y.order.push_back(x.rank());
  return y;
}

Value CutInTime(const Value& x, Size begin, Size end, int64_t step) {
  const int axis = x.time->axis;
  const Size length = x.SizeOf(axis);
  const int64_t declared = length.length()->declared;
  const auto from_start = [&](const Size& place) {
    if (!place.fixed()) return place;
    const int64_t all = declared > 0 ? length.At(declared) : kToTheEnd;
    if (place.number() <= -all) return Size(0);
    // A padded sequence is cut to the length of the input again.
    const Size input(*length.length());
    if (declared > 0 && place.number() == declared && declared < all && (length - input).fixed())
      return input;
    return place.number() < 0 ? length + place : place.number() >= all ? length : place;
  };
  begin = from_start(begin);
  end = from_start(end);
  if (end.length() == length.length() && (end - length).fixed()) end = Smaller(end, length);
  const Size count = ((end - begin) / step).Ceiling();
  if (count.fixed() && count.number() <= 0) return CutForEach(x, 0, 0, 0);
  Needs(!(-count).grows(), "it takes less of a sequence, the longer that is");
  if (begin.fixed() && end.grows()) {
    Needs(end.length() != length.length() || !(end - length).grows(),
          "its end outruns the sequence");
    const Value windows = WindowsInTime(x, begin.number(), step, count, 1);
    return Squeezed(windows, x.rank());
  }
  Value part;
  if (begin.length() == length.length() && (length - begin).fixed() && Alike(end, length)) {
    part = AlongTime(x, length - begin, [&](const Tensor& rows) {
      return SequenceTail(rows, (length - begin).number());
    });
  } else {
    part = CutForEach(x, begin, end, end - begin);
  }
  if (step > 1) {
    part = AlongTime(part, count, [&](const Tensor& rows) {
      return SequenceWindows(rows, 1, {.stride = step, .padding = 0});
    });
  }
  if (begin.fixed() && end.fixed() && count.number() >= kLeastCap) {
    const Length own = {part.data, declared > 0 ? count.number() : 0};
    part.time->rows = Size(length.length()->capped.emplace_back(own));
  }
  return part;
}

Value Settled(const Value& x) {
  if (!x.time || !x.time->rows.fixed()) return x;
  const int axis = x.time->axis;
  const int64_t count = x.time->rows.number();
  Axes order = x.Others({axis});
  const Tensor rows = SequencesAsRows(x.Stored({order}), count);
  order.insert(order.begin(), axis);
  Dims dims = x.dims;
  dims[axis] = count;
  return x.With(rows, dims, order).WithoutTime();
}

Value PaddedBy(const Value& x, int axis, const Size& before, const Size& after,
               const ExtendOptions& options) {
  if (before.fixed() && after.fixed())
    return Padded(x, axis, before.number(), after.number(), options);
  const auto front = before.Bounds();
  const auto back = after.Bounds();
  Needs(x.InTime(axis) && front && back, "its padding grows with the length of the sequence");
  const Size rows = x.SizeOf(axis) + before + after;
  const Size first = front->second - before;
  const Value longest = Padded(x, axis, front->second, back->second, options);
  return CutForEach(longest, first, first + rows, rows);
}

}  // namespace lode::internal::onnx_import
