// Rearranging values. Axes count from the front, and have been checked.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lode/ops/extend.h"
#include "lode/serve/onnx/import/value.h"

namespace lode::internal::onnx_import {

// These move no element, unless they merge axes that are stored apart.

Value Transposed(const Value& x, const Axes& axes);
Value Moved(const Value& x, int from, int to);
// `x` with the axes `parts` in place of `count` axes, which are not time, from `first` on.
Value Regrouped(const Value& x, int first, int count, const Dims& parts);
inline Value Unsqueezed(const Value& x, int axis) { return Regrouped(x, axis, 0, {1}); }
Value Squeezed(const Value& x, int axis);
// With axes of size 1 in front.
Value WithRank(const Value& x, int rank);
// If `x` is in time, so is `time_axis` of the result, whose entry in `dims` does not count.
Value Reshaped(const Value& x, Dims dims, int time_axis = -1);

// A constant of this shape, of which one size may grow.
Value Filled(const std::vector<Size>& shape, const Tensor& scalar);
Value Expanded(const Value& x, std::vector<Size> shape);
// 0, 1, 2, ... along an axis of time. `like` is in time.
Value PositionsOf(const Value& like);
// A table's entry for each position of `like`, along `axis`.
Value ByPosition(const Value& table, int axis, const Value& like);

// `x` without so many places at the ends of any axis.
Value Trimmed(const Value& x, int axis, int64_t front, int64_t back);
// Every `step`th of the places [begin, end) of an axis that is not time.
Value Cut(const Value& x, int axis, int64_t begin, int64_t end, int64_t step = 1);
Value Flipped(const Value& x, int axis);
// The places `index` of an axis that is not time, which are in range.
Value Taken(const Value& x, int axis, const Dims& index);
// A negative number of places cuts.
Value Padded(const Value& x, int axis, int64_t before, int64_t after,
             const ExtendOptions& options = {});
Value Joined(Values parts, int axis);

// `result` with a `Shortcut`, which `trim` makes of the values `held`. Such a chain is cut short
// before it can overflow the stack.
using Trim =
    std::function<std::optional<Value>(Values held, int axis, int64_t front, int64_t back)>;
Value WithShortcut(Value result, Values held, Trim trim);

// These work along the axis of time.

// `function` takes and gives sequences of flat rows; its result has so many `rows`.
Value AlongTime(const Value& x, const Size& rows,
                absl::FunctionRef<Tensor(const Tensor&)> function);
// `function` gives one such row for each sequence. The axis stays, with size 1.
Value OverTime(const Value& x, absl::FunctionRef<Tensor(const Tensor&)> function);
// `count` windows of `size` rows, which start at `first`, `first + step` and so on. They are a new
// last axis.
Value WindowsInTime(const Value& x, int64_t first, int64_t step, const Size& count, int64_t size);
// ONNX's `Slice`, with a positive step. The result may be in time and have a fixed size.
Value CutInTime(const Value& x, Size begin, Size end, int64_t step);
// Such a result as a row for each sequence, which must be that long. Any other value stays.
Value Settled(const Value& x);
// `Padded`, by numbers that may follow the length within bounds.
Value PaddedBy(const Value& x, int axis, const Size& before, const Size& after,
               const ExtendOptions& options = {});

}  // namespace lode::internal::onnx_import
