// The moves that change only how a value is seen, and constants of a shape.
#include <algorithm>
#include <numeric>
#include <utility>

#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"

namespace lode::internal::onnx_import {
namespace {

// Axes of the old shape that have the elements of some axes of the new one.
struct Block {
  Axes from;
  Axes to;
};

std::vector<Block> BlocksOf(const Dims& from, const Dims& to) {
  std::vector<Block> blocks;
  int64_t had = 1;
  int64_t has = 1;
  for (int i = 0, j = 0; i < std::ssize(from) || j < std::ssize(to);) {
    if (had == has) blocks.emplace_back();
    if (j == std::ssize(to) || (i < std::ssize(from) && had <= has)) {
      had *= from[i];
      if (from[i] != 1) blocks.back().from.push_back(i);
      ++i;
    } else {
      has *= to[j];
      blocks.back().to.push_back(j++);
    }
  }
  std::erase_if(blocks, [](const Block& block) { return block.from.empty(); });
  return blocks;
}

// The elements of each row in another shape. The axis of time is left to the caller.
Value InShape(const Value& x, const Dims& dims) {
  Needs(ProductOf(dims) == ProductOf(x.dims), Shape(x.dims), " does not fit the shape ",
        Shape(dims));
  const Axes plain = AxesFrom(0, static_cast<int>(dims.size()));
  if (ProductOf(dims) == 0) return x.With(x.data, dims, plain);
  // A block lies where its innermost axis did, which leaves channels last.
  std::vector<Block> blocks = BlocksOf(x.dims, dims);
  std::ranges::sort(blocks, {}, [&](const Block& block) {
    return std::find_first_of(x.order.rbegin(), x.order.rend(), block.from.begin(),
                              block.from.end())
        .base();
  });
  Block all;
  for (const Block& block : blocks) {
    all.from.insert(all.from.end(), block.from.begin(), block.from.end());
    all.to.insert(all.to.end(), block.to.begin(), block.to.end());
  }
  return x.With(x.InOrder(all.from).data, dims, all.to);
}

// `x`, seen as [before, time, after], with each `count` rows made one: [before, time, count *
// after].
Value WithRowsJoined(const Value& x, int64_t before, int64_t after, int64_t count) {
  const Tensor flat = WithRows(x).Stored({AxesFrom(0, x.rank())});
  Value joined = {.has_rows = true, .time = {{0, (x.time->rows / count).Floor()}}};
  return joined.With(SequenceReshape(flat, ProductOf({count, before, after})),
                     {before, count, after}, {1, 0, 2});
}

}  // namespace

Value Transposed(const Value& x, const Axes& axes) {
  Needs(std::ranges::is_permutation(axes, AxesFrom(0, x.rank())), "that is not an order of ",
        x.rank(), " axes");
  Dims dims(axes.size());
  Axes places(axes.size());
  for (int i = 0; i < x.rank(); ++i) {
    dims[i] = x.dims[axes[i]];
    places[axes[i]] = i;
  }
  Axes order = x.order;
  for (int& axis : order) axis = places[axis];
  Value y = x.With(x.data, dims, order);
  if (y.time) y.time->axis = places[y.time->axis];
  return y;
}

Value Moved(const Value& x, int from, int to) {
  Axes axes = AxesFrom(0, x.rank());
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return Transposed(x, axes);
}

Value Regrouped(const Value& x, int first, int count, const Dims& parts) {
  Needs(!x.time || x.time->axis < first || x.time->axis >= first + count,
        "it cannot work along the axis of time");
  Dims dims = x.dims;
  dims.insert(dims.erase(dims.begin() + first, dims.begin() + first + count), parts.begin(),
              parts.end());
  Value y = InShape(x, dims);
  if (y.time && y.time->axis >= first) y.time->axis += y.rank() - x.rank();
  return y;
}

Value Squeezed(const Value& x, int axis) {
  Needs(x.dims[axis] == 1, "axis ", axis, " has the size ", x.dims[axis], ", not 1");
  return Regrouped(x, axis, 1, {});
}

Value WithRank(const Value& x, int rank) {
  Needs(x.rank() <= rank, "an operand has ", x.rank(), " axes, where ", rank, " are expected");
  return x.rank() == rank ? x : Regrouped(x, 0, 0, Dims(rank - x.rank(), 1));
}

Value Reshaped(const Value& x, Dims dims, int time_axis) {
  if (!x.time) return InShape(x, dims);
  Needs(time_axis >= 0, "its shape has no place for the axis of time. ", kForOneLength);
  const absl::Span<const int64_t> had = x.dims;
  const absl::Span<const int64_t> has = dims;
  const int64_t before = ProductOf(had.first(x.time->axis + 1)) / x.time->inner;
  const int64_t after = ProductOf(had.subspan(x.time->axis + 1)) * x.time->inner;
  const int64_t prefix = ProductOf(has.first(time_axis));
  const int64_t suffix = ProductOf(has.subspan(time_axis + 1));
  Needs(prefix > 0 && suffix > 0 && after > 0 && before % prefix == 0,
        "it cuts the sequence into parts that follow one another along an earlier axis");
  const int64_t count = suffix / std::gcd(after, suffix);
  const Value whole = count == 1 ? x : WithRowsJoined(x, before, after, count);
  const int64_t inner = count * after / suffix;
  dims[time_axis] = before / prefix * inner;
  Value y = InShape(whole, dims);
  y.time->axis = time_axis;
  y.time->inner = inner;
  return y;
}

Value Filled(const std::vector<Size>& shape, const Tensor& scalar) {
  Dims dims;
  std::optional<Time> time;
  for (const Size& size : shape) {
    if (size.grows() && !time) time = {static_cast<int>(dims.size()), size, 1, TensorWith(size)};
    dims.push_back(time && time->axis == std::ssize(dims) ? 1 : size.number());
  }
  Value x = Value::Of(Tensor::Zeros(dims, scalar.dtype()) + Reshape(scalar, {}));
  x.time = time;
  return x;
}

Value Expanded(const Value& x, std::vector<Size> shape) {
  const Value y = WithRank(x, std::max(x.rank(), static_cast<int>(shape.size())));
  shape.insert(shape.begin(), y.rank() - shape.size(), 1);
  bool grows = false;
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (Alike(shape[axis], y.SizeOf(axis)) || (y.InTime(axis) && shape[axis].grows()))
      shape[axis] = 1;
    grows |= !Alike(shape[axis], 1);
  }
  return grows ? y + Filled(shape, Tensor::Zeros({}, x.dtype())) : y;
}

}  // namespace lode::internal::onnx_import
