// The operators that make constants, and that reshape, cut and join.
#include <algorithm>
#include <ranges>

#include "lode/framework/allowance.h"
#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/operators.h"

namespace lode::internal::onnx_import {
namespace {

Item ConstantIn(const Use& u) {
  Needs(u.node.attribute_size() == 1, "it must have one attribute");
  const onnx::AttributeProto& own = u.node.attribute(0);
  if (own.name() == "value") {
    // Tools that put a graph into a branch turn its initialisers into constants with their names.
    if (!own.t().name().empty() && own.t().dims_size() > 0)
      return u.scope.import().WeightOf(own.t(), own.t().name());
    return Value::Of(u.scope.import().file().Read(own.t()));
  }
  if (own.name() == "value_int") return Value::Of(Tensor::From<int64_t>({own.i()}, {}));
  if (own.name() == "value_ints") return Value::Of(Tensor::From<int64_t>(u.Ints(own.name())));
  if (own.name() == "value_float") return Value::Number(own.f(), DType::kFloat32);
  Needs(own.name() == "value_floats", "Lode has no strings or sparse tensors");
  return Value::Of(
      Tensor::From<float>(std::vector<float>(own.floats().begin(), own.floats().end())));
}

Item ShapeOfOperand(const Use& u) {
  std::vector<Size> shape = ShapeOfItem(u.Given(0));
  for (Size& size : shape) size = size.AsCount();
  const int64_t rank = std::ssize(shape);
  const auto place = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + rank : i, 0, rank); };
  const int64_t first = place(u.Int("start", 0));
  const int64_t last = std::max(first, place(u.Int("end", rank)));
  return ItemOf(
      {std::vector<Size>(shape.begin() + first, shape.begin() + last), Dims{last - first}});
}

Size ElementsOf(absl::Span<const Size> shape) {
  Size product = 1;
  for (const Size& size : shape) product = product * size;
  return product;
}

// In a file for one length, a shape may hold that length as a number. This finds where.
int AxisForDeclared(const Value& x, Dims dims) {
  const int64_t declared = x.time->rows.length()->declared;
  const auto rest = std::ranges::find(dims, -1);
  if (declared == 0) return rest != dims.end() ? static_cast<int>(rest - dims.begin()) : -1;
  const int64_t rows = x.time->rows.At(declared);
  if (rest != dims.end()) {
    *rest = 1;
    *rest = ProductOf({rows, ProductOf(x.dims)}) / std::max<int64_t>(ProductOf(dims), 1);
  }
  const int64_t before = ProductOf(absl::MakeSpan(x.dims).first(x.time->axis + 1)) / x.time->inner;
  int axis = -1;
  for (int i = 0; i < std::ssize(dims) && ProductOf(absl::MakeSpan(dims).first(i)) <= before; ++i)
    axis = i;
  return axis;
}

bool IsOneRowAsDeclared(const Value& x) {
  const int64_t declared = x.time->rows.length()->declared;
  return declared > 0 && x.time->rows.At(declared) == 1 && x.dims[x.time->axis] == 1;
}

// An exporter may write any move of such an axis as a shape. Time is its first 1 after the batch.
Value InShapeOfOneRow(const Value& x, Dims dims) {
  if (const auto rest = std::ranges::find(dims, -1); rest != dims.end()) {
    *rest = 1;
    *rest = ProductOf(x.dims) / std::max<int64_t>(ProductOf(dims), 1);
  }
  Needs(std::ranges::count(dims, 1) > 0, "its shape has no place for the axis of time");
  const auto later = std::find(dims.begin() + 1, dims.end(), 1);
  const int axis = later != dims.end() ? static_cast<int>(later - dims.begin()) : 0;
  dims.erase(dims.begin() + axis);
  return Moved(Regrouped(Moved(x, x.time->axis, 0), 1, x.rank() - 1, dims), 0, axis);
}

Value InSizes(const Value& x, const std::vector<Size>& shape) {
  int time_axis = -1;
  Dims dims;
  for (const Size& size : shape) {
    if (size.grows() && x.time && time_axis < 0) time_axis = static_cast<int>(dims.size());
    dims.push_back(time_axis == std::ssize(dims) ? 1 : size.number());
  }
  Needs(std::ranges::count(dims, -1) <= 1, "its shape has more than one -1");
  const bool is_stated = time_axis >= 0;
  if (x.time && !is_stated && IsOneRowAsDeclared(x)) return InShapeOfOneRow(x, dims);
  if (x.time && !is_stated) time_axis = AxisForDeclared(x, dims);
  const auto rest = std::ranges::find(dims, -1);
  if (rest != dims.end() && rest - dims.begin() != time_axis) {
    *rest = 1;
    // Any length will do that the strides divide.
    const int64_t length = !x.time     ? 0
                           : is_stated ? int64_t{720'720} << 12
                                       : x.time->rows.length()->declared;
    const Size stated = is_stated ? shape[time_axis].At(length) : 1;
    *rest = (Size(ProductOf(x.dims)) * (x.time ? x.time->rows.At(length) : 1) / stated /
                 std::max<int64_t>(ProductOf(dims), 1) +
             Size(1) / 2)
                .At(0);
  }
  return Reshaped(x, dims, time_axis);
}

Value ReshapedTo(const Use& u) {
  const Value x = u.In(0);
  std::vector<Size> shape = u.SizesAt(1);
  for (int i = 0; i < std::ssize(shape) && u.Int("allowzero", 0) == 0; ++i) {
    if (Alike(shape[i], 0)) shape[i] = x.SizeOf(x.Axis(i));
  }
  return InSizes(x, shape);
}

Value Flattened(const Use& u) {
  const Value x = u.In(0);
  const int64_t given = u.Int("axis", 1);
  const int axis = given == x.rank() ? x.rank() : x.Axis(given);
  const std::vector<Size> shape = x.shape();
  return InSizes(x, {ElementsOf(absl::MakeSpan(shape).first(axis)),
                     ElementsOf(absl::MakeSpan(shape).subspan(axis))});
}

Value WithoutAxes(const Use& u) {
  Value x = u.In(0);
  const Dims given = u.Ints("axes", 1);
  Axes axes = SortedAxes(x, given);
  for (int axis = 0; given.empty() && axis < x.rank(); ++axis) {
    if (Alike(x.SizeOf(axis), 1)) axes.push_back(axis);
  }
  for (const int axis : std::views::reverse(axes)) x = Squeezed(x, axis);
  return x;
}

Value WithAxes(const Use& u) {
  Value x = u.In(0);
  const Dims given = u.Ints("axes", 1);
  Needs(given.size() < Shape::kMaxRank, "it adds too many axes");
  for (const int axis : SortedAxes(x, given, static_cast<int>(given.size())))
    x = Unsqueezed(x, axis);
  return x;
}

Value Permuted(const Use& u) {
  const Value x = u.In(0);
  Axes axes = AxesFrom(0, u.Find("perm") != nullptr ? 0 : x.rank());
  std::ranges::reverse(axes);
  for (const int64_t axis : u.Ints("perm")) axes.push_back(x.Axis(axis));
  return Transposed(x, axes);
}

// ONNX's rules for the places [begin, end) of one axis.
Value SlicedAlong(const Value& x, int axis, Size begin, Size end, int64_t step) {
  Needs(step != 0 && step > INT64_MIN, "its step is ", step);
  for (Size* place : {&begin, &end}) {
    if ((-*place).grows() || (place->Bounds() && !place->fixed() && !IsAtMost(0, *place)))
      *place = x.SizeOf(axis) + *place;
  }
  if (step < 0) {
    // From the other end, place p is -1 - p.
    const auto mirrored = [&](const Size& place) -> Size {
      if (!place.fixed()) return x.SizeOf(axis) - 1 - place;
      return place.number() == INT64_MAX ? -INT64_MAX : -1 - place.number();
    };
    const bool before_all = !x.InTime(axis) && begin.number() < -x.dims[axis];
    return SlicedAlong(Flipped(x, axis), axis, before_all ? -1 : mirrored(begin), mirrored(end),
                       -step);
  }
  if (x.InTime(axis)) return CutInTime(x, begin, end, step);
  if (begin.fixed() && end.grows() && !x.time && begin.number() >= 0) {
    // A table of positions is cut to the length of the sequence.
    const Value rows = Filled({((end - begin) / step).Ceiling()}, Tensor::Zeros({}));
    return ByPosition(Cut(x, axis, begin.number(), x.dims[axis], step), axis, rows);
  }
  const int64_t size = x.dims[axis];
  const auto within = [&](int64_t place) {
    return std::clamp<int64_t>(place < 0 ? place + size : place, 0, size);
  };
  const int64_t first = within(begin.number());
  return Cut(x, axis, first, std::max(first, within(end.number())), step);
}

Value SlicedBy(const Use& u) {
  Value x = u.In(0);
  for (const auto& [axis, begin, end, step] : RangesOf(u, x.rank()))
    x = SlicedAlong(Settled(x), axis, begin, end, step);
  return x;
}

Values PartsOf(const Value& x, int axis, const std::vector<Size>& sizes) {
  Values parts;
  Size begin = 0;
  for (const Size& size : sizes) {
    parts.push_back(x.InTime(axis) ? CutInTime(x, begin, begin + size, 1)
                                   : Cut(x, axis, begin.number(), (begin + size).number()));
    begin = begin + size;
  }
  Needs(!x.InTime(axis) || !begin.fixed(), "its parts have fixed sizes. ", kForOneLength);
  Needs(Alike(begin, x.SizeOf(axis)), "its parts do not add up to the axis");
  return parts;
}

// So many parts of `each`, of which the last may be smaller.
std::vector<Size> EqualParts(const Size& total, int64_t count, const Size& each) {
  std::vector<Size> sizes(count, each);
  if (count > 0) sizes.back() = total - each * (count - 1);
  return sizes;
}

Items SplitUp(const Use& u) {
  const Value x = u.In(0);
  const int axis = x.Axis(u.Int("axis", 0));
  const Dims listed = u.Ints("split");
  std::vector<Size> sizes =
      u.Has(1) ? u.SizesAt(1) : std::vector<Size>(listed.begin(), listed.end());
  const int count = u.node.output_size();
  if (sizes.empty()) sizes = EqualParts(x.SizeOf(axis), count, (x.SizeOf(axis) / count).Ceiling());
  const Values parts = PartsOf(x, axis, sizes);
  return {parts.begin(), parts.end()};
}

Values SplitToList(const Use& u) {
  const Value x = u.In(0);
  const int axis = x.Axis(u.Int("axis", 0));
  if (u.Has(1) && !ShapeOfItem(u.Given(1)).empty()) return PartsOf(x, axis, u.SizesAt(1));
  const int64_t each = u.Has(1) ? u.IntsAt(1)[0] : 1;
  const Size total = x.SizeOf(axis);
  Needs(each > 0, "its parts have the size ", each);
  const int64_t count = (total / each).Ceiling().number();
  Spend(ProductOf({count, 512}), "the number of parts");
  Values parts = PartsOf(x, axis, EqualParts(total, count, each));
  for (Value& part : parts)
    part = u.Has(1) || u.Int("keepdims", 1) != 0 ? part : Squeezed(part, axis);
  return parts;
}

Value OfList(const Use& u) {
  const auto* list = std::get_if<Values>(&u.Given(0));
  const Dims index = u.IntsAt(1);
  Needs(list != nullptr && index.size() == 1 && index[0] >= -std::ssize(*list) &&
            index[0] < std::ssize(*list),
        "there is no such item of a list");
  return (*list)[index[0] < 0 ? index[0] + list->size() : index[0]];
}

Value Wrapped(const Value& x, int axis, int64_t before, int64_t after) {
  if (before == 0 && after == 0) return x;
  const int64_t size = x.dims[axis];
  Needs(before >= 0, "it cannot both wrap and cut");
  return Joined({Cut(x, axis, size - before, size), x, Cut(x, axis, 0, after)}, axis);
}

Value PaddedOut(const Use& u) {
  const std::string mode = u.String("mode", "constant");
  Needs(mode == "constant" || mode == "reflect" || mode == "edge" || mode == "wrap",
        "Lode has no padding of the mode ", Quoted(mode));
  Value x = u.In(0);
  const ExtendOptions options = {mode == "reflect" ? PadMode::kReflect
                                 : mode == "edge"  ? PadMode::kEdge
                                                   : PadMode::kConstant,
                                 u.Has(2) ? u.NumberAt(2) : u.Float("value", 0)};
  const Dims listed = u.Ints("pads");
  const std::vector<Size> pads =
      u.Has(1) ? u.SizesAt(1) : std::vector<Size>(listed.begin(), listed.end());
  const Dims axes = u.Has(3) ? u.IntsAt(3) : Dims();
  const size_t count = u.Has(3) ? axes.size() : x.rank();
  Needs(pads.size() == 2 * count, "it has ", pads.size(), " pads for ", count, " axes");
  for (size_t i = 0; i < count; ++i) {
    const int axis = u.Has(3) ? x.Axis(axes[i]) : static_cast<int>(i);
    x = mode == "wrap" ? Wrapped(x, axis, pads[i].number(), pads[count + i].number())
                       : PaddedBy(x, axis, pads[i], pads[count + i], options);
  }
  return x;
}

Value Tiled(const Use& u) {
  Value x = u.In(0);
  const std::vector<Size> repeats = u.SizesAt(1);
  Needs(std::ssize(repeats) == x.rank(), "it has ", repeats.size(), " repeats for ", x.rank(),
        " axes");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (Alike(repeats[axis], 1)) continue;
    std::vector<Size> shape = x.shape();
    shape[axis] = shape[axis] * repeats[axis];
    std::vector<Size> copies(x.rank() - axis + 1, 1);
    copies[0] = repeats[axis];
    x = InSizes(Expanded(Unsqueezed(x, axis), copies), shape);
  }
  return x;
}

Value DepthToSpace(const Use& u) {
  const Value x = u.In(0);
  const int64_t block = u.Int("blocksize");
  const int64_t blocks = ProductOf({block, block});
  Needs(x.rank() == 4 && block > 0, "it takes pictures, and a positive block size");
  const int64_t channels = x.dims[1] / blocks;
  const Value y =
      u.String("mode", "DCR") == "DCR"
          ? Transposed(Regrouped(x, 1, 1, {block, block, channels}), {0, 3, 4, 1, 5, 2})
          : Transposed(Regrouped(x, 1, 1, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  return InSizes(y, {x.SizeOf(0), channels, x.SizeOf(2) * block, x.SizeOf(3) * block});
}

Value Triangle(const Use& u) {
  const Value x = u.In(0);
  const int64_t rows = x.SizeOf(x.Axis(-2)).number();
  const Tensor distance = Arange(x.SizeOf(x.Axis(-1)).number()) - Unsqueeze(Arange(rows), 1);
  const double diagonal = u.Has(1) ? u.NumberAt(1) : 0;
  const Tensor kept =
      u.Int("upper", 1) != 0 ? GreaterEqual(distance, diagonal) : LessEqual(distance, diagonal);
  return Chosen(Value::Of(kept), x, Value::Number(0, x.dtype()));
}

}  // namespace

std::vector<Range> RangesOf(const Use& u, int rank) {
  const auto places = [&](std::string_view name, int i) {
    const Dims listed = u.Ints(name);
    std::vector<Size> sizes;
    for (const int64_t place : listed) sizes.emplace_back(std::max(place, -INT64_MAX));
    return u.Has(i) ? u.SizesAt(i) : sizes;
  };
  const std::vector<Size> begins = places("starts", 1);
  const std::vector<Size> ends = places("ends", 2);
  Dims axes = u.Ints("axes", 3);
  for (size_t i = axes.empty() ? 0 : begins.size(); i < begins.size(); ++i)
    axes.push_back(static_cast<int64_t>(i));
  const Dims steps = u.Has(4) ? u.IntsAt(4) : Dims(begins.size(), 1);
  Needs(
      ends.size() == begins.size() && axes.size() == begins.size() && steps.size() == begins.size(),
      "its starts, ends, axes and steps differ in number");
  std::vector<Range> ranges;
  for (size_t i = 0; i < begins.size(); ++i) {
    Needs(axes[i] >= -rank && axes[i] < rank, "there is no axis ", axes[i], " among ", rank);
    ranges.push_back({static_cast<int>((axes[i] + rank) % rank), begins[i], ends[i], steps[i]});
  }
  return ranges;
}

Tensor FillOf(const Use& u) {
  const onnx::AttributeProto* value = u.Find("value");
  return value != nullptr ? Reshape(u.scope.import().file().Read(value->t()), {})
                          : Tensor::Zeros({});
}

Operators LayoutOperators() {
  return {
      {"Constant", One(ConstantIn)},
      {"ConstantOfShape", One([](const Use& u) { return Filled(u.SizesAt(0), FillOf(u)); })},
      {"Shape", One(ShapeOfOperand)},
      {"Size",
       One([](const Use& u) { return ItemOf({{ElementsOf(ShapeOfItem(u.Given(0)))}, {}}); })},
      {"Reshape", One(ReshapedTo)},
      {"Flatten", One(Flattened)},
      {"Squeeze", One(WithoutAxes)},
      {"Unsqueeze", One(WithAxes)},
      {"Transpose", One(Permuted)},
      {"Expand", One([](const Use& u) { return Expanded(u.In(0), u.SizesAt(1)); })},
      {"Concat", One([](const Use& u) {
         const Values parts = u.All();
         return Joined(parts, parts[0].Axis(u.Int("axis")));
       })},
      {"Slice", One(SlicedBy)},
      {"Split", SplitUp},
      {"SplitToSequence", One(SplitToList)},
      {"SequenceAt", One(OfList)},
      {"Pad", One(PaddedOut)},
      {"Tile", One(Tiled)},
      {"DepthToSpace", One(DepthToSpace)},
      {"Trilu", One(Triangle)},
  };
}

}  // namespace lode::internal::onnx_import
