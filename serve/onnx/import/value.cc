#include "lode/serve/onnx/import/value.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "lode/autograd/apply.h"
#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"

namespace lode::internal::onnx_import {
namespace {

Axes WithoutUnits(Axes axes, const Dims& dims) {
  std::erase_if(axes, [&](int axis) { return dims[axis] == 1; });
  return axes;
}

Dims DimsOf(const std::vector<Axes>& groups, const Dims& dims) {
  Dims sizes;
  for (const Axes& group : groups) {
    int64_t& size = sizes.emplace_back(1);
    for (const int axis : group) size *= dims[axis];
  }
  return sizes;
}

std::vector<Axes> OneByOne(const Axes& axes) {
  std::vector<Axes> groups;
  for (const int axis : axes) groups.push_back({axis});
  return groups;
}

Axes InOneList(const std::vector<Axes>& groups) {
  Axes all;
  for (const Axes& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

Tensor AsRowsOf(const Value& x, const Dims& row) {
  const Shape shape = Shape(row).Inserting(0, x.has_rows ? -1 : 1);
  const Shape& now = ShapeOf(x.data);
  const bool same = now.rank() > 0 && (x.has_rows ? now.With(0, -1) : now) == shape;
  return same ? x.data : Reshape(x.data, shape);
}

// Whether `a` should decide how a result is stored, rather than `b`.
bool Leads(const Value& a, const Value& b) {
  return std::pair(a.has_rows, ProductOf(a.dims)) > std::pair(b.has_rows, ProductOf(b.dims));
}

// Puts the values that are in time on the same rows. Returns one of them, if there is any.
std::optional<Value> AlignTimes(Values& all) {
  const auto first = std::ranges::min_element(
      all, {}, [](const Value& x) { return std::pair(!x.time, !x.has_rows); });
  if (!first->time) return std::nullopt;
  const Value lead = *first;  // NOLINT(performance-unnecessary-copy-initialization): `all` changes.
  const int axis = lead.time->axis;
  bool same_rows = true;
  for (Value& x : all) {
    if (!x.time) continue;
    Needs(x.time->axis == axis, "its operands have time along different axes");
    if (!x.has_rows && x.dims[axis] == 1) x.time.reset();  // It is the same at all times.
    same_rows &= !x.time || (x.dims[axis] == lead.dims[axis] && x.time->inner == lead.time->inner);
  }
  for (Value& x : all) {
    if (x.time && !same_rows) x = AsSequence(x);
  }
  return same_rows ? lead : AsSequence(lead);
}

}  // namespace

Axes AxesFrom(int first, int last) {
  Axes axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

int64_t ProductOf(absl::Span<const int64_t> dims) { return CheckedElements(Shape(dims)); }

Value Value::Of(const Tensor& tensor) {
  const Shape& shape = ShapeOf(tensor);
  return Value().With(tensor, {shape.begin(), shape.end()}, AxesFrom(0, shape.rank()));
}

bool Value::known() const { return !has_rows && !time && !Access::IsTraced(data); }

std::optional<double> Value::Uniform() const {
  if (Access::IsTraced(data) || data.size() == 0) return std::nullopt;
  return WithElement(dtype(), [&]<class T>() -> std::optional<double> {
    const absl::Span<const T> all = data.data<T>();
    if (std::ranges::count(all, all[0]) != std::ssize(all)) return std::nullopt;
    return static_cast<double>(all[0]);
  });
}

Size Value::SizeOf(int axis) const { return InTime(axis) ? time->rows * dims[axis] : dims[axis]; }

std::vector<Size> Value::shape() const {
  std::vector<Size> sizes(rank());
  for (int axis = 0; axis < rank(); ++axis) sizes[axis] = SizeOf(axis);
  return sizes;
}

int Value::Axis(int64_t axis, int more) const {
  const int count = rank() + more;
  Needs(axis >= -count && axis < count, "there is no axis ", axis, " among ", count);
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

Axes Value::Others(const Axes& these) const {
  Axes others = order;
  std::erase_if(others, [&](int axis) { return std::ranges::count(these, axis) > 0; });
  return others;
}

Value Value::InOrder(const Axes& wanted) const {
  const Axes from = WithoutUnits(order, dims);
  const Axes to = WithoutUnits(wanted, dims);
  Needs(std::ranges::is_permutation(from, to), "the shape ", Shape(dims), " does not suit it");
  if (from == to) return *this;
  std::vector<int> places = {0};
  for (const int axis : to)
    places.push_back(1 + static_cast<int>(std::ranges::find(from, axis) - from.begin()));
  return With(Permute(AsRowsOf(*this, DimsOf(OneByOne(from), dims)), places), dims, to);
}

Tensor Value::Stored(const std::vector<Axes>& groups) const {
  return AsRowsOf(InOrder(InOneList(groups)), DimsOf(groups, dims));
}

Tensor Value::AsWeight(const std::vector<Axes>& groups) const {
  Needs(!has_rows, "its weights depend on the input");
  const Tensor ordered = InOrder(InOneList(groups)).data;
  const Shape shape = DimsOf(groups, dims);
  return ShapeOf(ordered) == shape ? ordered : Reshape(ordered, shape);
}

Tensor Value::Plain() const { return Stored(OneByOne(AxesFrom(0, rank()))); }

std::pair<Tensor, int> Value::Around(int axis) const {
  const auto place = std::ranges::find(order, axis);
  std::vector<Axes> groups = {WithoutUnits({order.begin(), place}, dims),
                              {axis},
                              WithoutUnits({place + 1, order.end()}, dims)};
  const int stored = groups[0].empty() ? 1 : 2;
  std::erase(groups, Axes());
  return {Stored(groups), stored};
}

Value Value::With(Tensor elements, Dims sizes, const Axes& stored) const {
  Needs(sizes.size() < Shape::kMaxRank, "a tensor has over ", Shape::kMaxRank - 1, " axes");
  ProductOf(sizes);
  // Each other axis goes before the first that follows it in ONNX, as it would in a plain tensor.
  Axes all = WithoutUnits(stored, sizes);
  for (int axis = static_cast<int>(sizes.size()) - 1; axis >= 0; --axis) {
    if (std::ranges::count(all, axis) == 0)
      all.insert(std::ranges::find_if(all, [&](int other) { return other > axis; }), axis);
  }
  return {std::move(elements), std::move(sizes), std::move(all), has_rows, time};
}

Value Value::WithoutTime() const {
  Value y = With(data);
  y.time.reset();
  return y;
}

Value Value::Resized(Tensor elements, int axis, int64_t size) const {
  Dims sizes = dims;
  sizes[axis] = size;
  return With(std::move(elements), std::move(sizes), order);
}

Value Value::WithPlain(const Tensor& elements) const {
  const Shape& shape = ShapeOf(elements);
  Needs(!time || (time->axis + 1 < shape.rank() && shape[time->axis + 1] == dims[time->axis]),
        "it cannot work along the axis of time");
  return With(elements, {shape.begin() + 1, shape.end()}, AxesFrom(0, shape.rank() - 1));
}

Value WithRows(Value x, const Tensor& like) {
  if (x.has_rows) return x;
  const Tensor& rows = x.time ? x.time->like : like;
  Needs(rows.defined(), "it makes a sequence of a length that nothing before it has");
  x = x.With(Run(RepeatRowsOp(), {rows, x.Stored({x.order})})[0]);
  x.has_rows = true;
  return x;
}

Value AsSequence(Value x) {
  x = WithRows(x);
  const int axis = x.time->axis;
  const int64_t inner = x.time->inner;
  Needs(x.dims[axis] == inner, "its axis of time is merged with an earlier one");
  if (inner == 1) return x;
  const Axes others = x.Others({axis});
  const int64_t width = ProductOf(x.dims) / inner;
  Dims dims = x.dims;
  dims[axis] = 1;
  x = x.With(SequenceReshape(x.Stored({{axis}, others}), width), dims, others);
  x.time = {axis, x.time->rows * inner};
  return x;
}

Values Aligned(Values all, bool all_rows) {
  std::optional<Value> lead = AlignTimes(all);
  const auto is_table = [&](const Value& x) { return !x.time && x.dims[lead->time->axis] != 1; };
  if (lead && std::ranges::any_of(all, is_table)) {
    for (Value& x : all) x = x.time ? AsSequence(x) : x;
    lead = AsSequence(*lead);
    for (Value& x : all) x = is_table(x) ? ByPosition(x, lead->time->axis, *lead) : x;
  }
  const auto has_rows = std::ranges::find_if(all, &Value::has_rows);
  const Tensor like = has_rows == all.end() ? Tensor()
                      : lead                ? WithRows(*lead).data
                                            : has_rows->data;
  for (Value& x : all) {
    // In a step, each value has the same rows already.
    if (lead && x.has_rows && !x.time && !Access::IsSymbol(x.data))
      x = x.With(SequenceExpandAs(x.data, like));
    if (all_rows && like.defined()) {
      x.time.reset();
      x = WithRows(x, like);
    }
    if (lead) x.time = lead->time;
  }
  return all;
}

Value Map(Values all, absl::FunctionRef<Tensor(const std::vector<Tensor>&)> function) {
  const int rank = std::ranges::max_element(all, {}, &Value::rank)->rank();
  for (Value& x : all) x = WithRank(x, rank);
  all = Aligned(std::move(all));
  Dims dims(rank, 1);
  for (const Value& x : all) {
    for (int axis = 0; axis < rank; ++axis) {
      Needs(dims[axis] == 1 || x.dims[axis] == 1 || dims[axis] == x.dims[axis], "the shapes ",
            Shape(dims), " and ", Shape(x.dims), " do not broadcast");
      if (x.dims[axis] != 1) dims[axis] = x.dims[axis];
    }
  }
  const Value& lead = *std::ranges::min_element(all, Leads);
  // Neighbouring axes are one if each operand has both or neither.
  std::vector<Axes> groups(1);
  for (const int axis : WithoutUnits(lead.order, dims)) {
    const auto differs = [&](const Value& x) {
      return (x.dims[axis] == 1) != (x.dims[groups.back().back()] == 1);
    };
    if (!groups.back().empty() && std::ranges::any_of(all, differs)) groups.emplace_back();
    groups.back().push_back(axis);
  }
  std::vector<Tensor> operands;
  for (const Value& x : all) {
    const Dims sizes = DimsOf(groups, x.dims);
    const auto units =
        std::ranges::find_if(sizes, [](int64_t n) { return n != 1; }) - sizes.begin();
    operands.push_back(x.has_rows ? x.Stored(groups)
                                  : x.AsWeight({groups.begin() + units, groups.end()}));
  }
  return lead.With(function(operands), dims, lead.order);
}

Value Map(const Value& a, const Value& b, Tensor (*function)(const Tensor&, const Tensor&)) {
  return Map({a, b}, [&](const std::vector<Tensor>& x) { return function(x[0], x[1]); });
}

Value operator+(const Value& a, const Value& b) { return Map(a, b, lode::operator+); }
Value operator-(const Value& a, const Value& b) { return Map(a, b, lode::operator-); }
Value operator*(const Value& a, const Value& b) { return Map(a, b, lode::operator*); }
Value operator/(const Value& a, const Value& b) { return Map(a, b, lode::operator/); }

Value Chosen(const Value& condition, const Value& a, const Value& b) {
  return Map({condition, a, b},
             [](const std::vector<Tensor>& x) { return Where(x[0], x[1], x[2]); });
}

}  // namespace lode::internal::onnx_import
