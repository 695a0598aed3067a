// A tensor of an ONNX graph, as Lode holds it.
//
// Lode's tensor has a hidden axis 0 for the rows: the calls of a graph of one frame, or else the
// time steps or the sequences. The other axes are stored in any order, so a transposition moves
// nothing, and each op asks for the order that suits it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lode/framework/tensor.h"
#include "lode/serve/onnx/import/size.h"

namespace lode::internal::onnx_import {

using Dims = std::vector<int64_t>;
using Axes = std::vector<int>;

// The axes [first, last).
Axes AxesFrom(int first, int last);
// Throws if it overflows.
int64_t ProductOf(absl::Span<const int64_t> dims);

// The axis along which the rows lie. `Reshape` may have merged others with it, so that each row has
// several of its places: place `(outer * rows + row) * inner + i` is `outer * inner + i` of a row.
struct Time {
  int axis;
  Size rows;
  int64_t inner = 1;
  Tensor like = {};  // For a value that has no rows yet: a tensor with those that it stands for.
};

struct Value;

// Gives a value without so many places at the two ends of an axis, at less cost than a slice of the
// whole; or gives nothing.
struct Shortcut {
  std::function<std::optional<Value>(int axis, int64_t front, int64_t back)> trim;
  int depth;  // How many others it holds, one within another.
};

struct Value {
  // A tensor that has no rows, such as a weight.
  static Value Of(const Tensor& tensor);
  static Value Number(double number, DType dtype) { return Of(Tensor::Full({}, number, dtype)); }

  Tensor data;  // Only the rows and the order of the elements count, not the shape.
  Dims dims;    // The size of each axis within one row.
  Axes order;   // How those are stored, outermost first.
  bool has_rows = false;
  std::optional<Time> time = {};
  std::shared_ptr<const Shortcut> shortcut = {};

  int rank() const { return static_cast<int>(dims.size()); }
  DType dtype() const { return data.dtype(); }
  bool InTime(int axis) const { return time && time->axis == axis; }
  // Whether its elements can be read now.
  bool known() const;
  // The value that all its elements have, if that is known.
  std::optional<double> Uniform() const;

  // As ONNX has them.
  Size SizeOf(int axis) const;
  std::vector<Size> shape() const;
  // An axis that may count from the end, of so many `more` than it has. Throws if there is none.
  int Axis(int64_t axis, int more = 0) const;
  // The stored order, without some axes.
  Axes Others(const Axes& these) const;

  // The elements as [rows, ...], with an axis for each group. A value without rows has one. The
  // axes that no group names must have size 1.
  Tensor Stored(const std::vector<Axes>& groups) const;
  // The same without axis 0. Throws if it has rows.
  Tensor AsWeight(const std::vector<Axes>& groups) const;
  // `Stored`, with each axis in its place.
  Tensor Plain() const;
  // `Stored` as it is, in three groups at most, of which one is `axis`: that tensor and that axis.
  std::pair<Tensor, int> Around(int axis) const;
  // The same value, stored in this order.
  Value InOrder(const Axes& wanted) const;

  // A value on the same rows and the same axis of time. `stored` may leave out axes of size 1.
  Value With(Tensor elements, Dims sizes, const Axes& stored) const;
  Value With(Tensor elements) const { return With(std::move(elements), dims, order); }
  // The same rows, with the axis of time as an ordinary axis of each.
  Value WithoutTime() const;
  // The same with one axis resized, and for a tensor like that of `Plain`.
  Value Resized(Tensor elements, int axis, int64_t size) const;
  Value WithPlain(const Tensor& elements) const;
};

using Values = std::vector<Value>;

// `x`, repeated for each row of `like` if it has no rows. One in time gets the rows of its time.
Value WithRows(Value x, const Tensor& like = {});
// `x`, which is in time, with one row for each place of that axis.
Value AsSequence(Value x);

// Readies values of one rank for an op on all of them. They get the same axis of time, and those
// that have rows the same rows. With `all_rows`, they all have rows if one does.
Values Aligned(Values all, bool all_rows = false);

// An elementwise function of values that broadcast as in NumPy.
Value Map(Values all, absl::FunctionRef<Tensor(const std::vector<Tensor>&)> function);
Value Map(const Value& a, const Value& b, Tensor (*function)(const Tensor&, const Tensor&));
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
// `a` where `condition` holds, and `b` elsewhere.
Value Chosen(const Value& condition, const Value& a, const Value& b);

}  // namespace lode::internal::onnx_import
