// The operators that take or replace elements by index.
#include <algorithm>
#include <utility>

#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/operators.h"

namespace lode::internal::onnx_import {
namespace {

int64_t FromFirst(int64_t index, int64_t size) {
  Needs(index >= -size && index < size, "the index ", index, " is out of range for a size of ",
        size);
  return index < 0 ? index + size : index;
}

Tensor FromFirst(const Tensor& index, int64_t size) {
  return index + Less(index, 0) * static_cast<double>(size);
}

Dims NumbersIn(const Value& index) { return index.Plain().ToVector<int64_t>(); }

// Rows of each sequence, by numbers that may count from its end.
Value RowsAt(const Value& x, const Dims& index) {
  Values rows;
  for (const int64_t place : index) {
    rows.push_back(OverTime(x, [&](const Tensor& all) {
      if (place == 0 || place == -1)
        return SequencePool(all, place == 0 ? Pool::kFirst : Pool::kLast);
      return SequenceGather(
          all, SequenceLengths(all) * (place < 0 ? 1 : 0) + static_cast<double>(place));
    }));
  }
  Needs(!rows.empty(), "its index is empty");
  return Joined(rows, x.time->axis);
}

// The result of `index` [rows, count] on the stored axes of `x` but `axis`, as ONNX orders it.
Value InPlaceOfAxis(const Tensor& taken, const Value& x, int axis, const Value& index) {
  Dims dims = index.dims;
  Axes order = AxesFrom(0, index.rank());
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) dims.push_back(x.dims[other]);
  }
  for (const int other : x.Others({axis}))
    order.push_back(index.rank() + other - (other > axis ? 1 : 0));
  Axes places = AxesFrom(0, static_cast<int>(dims.size()));
  std::rotate(places.begin(), places.begin() + index.rank(), places.begin() + index.rank() + axis);
  return Transposed(index.With(taken, dims, order), places);
}

// Rows of each sequence by an index that is computed. This does not stream.
Value RowsByIndex(const Value& given, const Value& index) {
  const Value x = AsSequence(given);
  const Value each = {.has_rows = true};
  const Tensor counts = SequenceLengths(x.data);
  const Value lengths = each.With(counts, {}, {});
  const Value starts = each.With(CumulativeSum(counts, 0) - counts, {}, {});
  const Value rows = Map({index, lengths, starts}, [](const std::vector<Tensor>& all) {
    const Tensor place = all[0] + Less(all[0], 0) * all[1];
    return Where(GreaterEqual(place, 0) * Less(place, all[1]), place + all[2], -1);
  });
  const Tensor taken = Gather(x.Stored({x.order}), rows.Stored({AxesFrom(0, rows.rank())}));
  return InPlaceOfAxis(taken, x, x.time->axis, rows);
}

Value GatheredBy(const Use& u) {
  const Value x = u.In(0);
  const int axis = x.Axis(u.Int("axis", 0));
  const Value index = u.In(1);
  Needs(index.dtype() == DType::kInt64, "its index is ", index.dtype());
  if (index.known()) {
    Dims places = NumbersIn(index);
    if (x.InTime(axis)) return Regrouped(RowsAt(x, places), axis, 1, index.dims);
    for (int64_t& place : places) place = FromFirst(place, x.dims[axis]);
    return Regrouped(Taken(x, axis, places), axis, 1, index.dims);
  }
  if (x.InTime(axis)) return RowsByIndex(x, index);
  const Value ids = WithRows(index, u.scope.like());
  const Tensor places = FromFirst(ids.Stored({AxesFrom(0, ids.rank())}), x.dims[axis]);
  if (!x.has_rows && !x.time) {
    const Tensor table = x.AsWeight({{axis}, x.Others({axis})});
    return InPlaceOfAxis(IsFloat(x.dtype()) ? Lookup(table, places) : Gather(table, places), x,
                         axis, ids);
  }
  // Each row has an index of its own.
  Needs(!ids.time, "its index is a sequence, and its data depends on the input");
  Dims along(x.rank(), 1);
  along[axis] = ProductOf(ids.dims);
  std::vector<Size> shape = x.shape();
  shape[axis] = along[axis];
  const Values both =
      Aligned({x, Expanded(ids.With(places, along, {axis}), shape)}, /*all_rows=*/true);
  return Regrouped(both[0].WithPlain(GatherAlong(both[0].Plain(), both[1].Plain(), axis + 1)), axis,
                   1, ids.dims);
}

Value GatheredAlong(const Use& u) {
  const Values given = u.All();
  Needs(given.size() == 2 && given[0].rank() == given[1].rank(), "its index has another rank");
  const int axis = given[0].Axis(u.Int("axis", 0));
  Needs(!given[0].InTime(axis) && !given[1].InTime(axis), "it cannot work along the axis of time");
  const Values both = Aligned(given, /*all_rows=*/true);
  Value x = both[0];
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis && !x.InTime(other)) x = Cut(x, other, 0, both[1].dims[other]);
  }
  return x.WithPlain(GatherAlong(x.Plain(), FromFirst(both[1].Plain(), x.dims[axis]), axis + 1));
}

// The places that the last axis of `index` names among so many axes of `x` from `first` on, counted
// flat.
Dims FlatPlaces(const Value& x, int first, const Value& index) {
  const int64_t depth = index.dims[index.Axis(-1)];
  Needs(depth > 0 && first + depth <= x.rank(), "its index names ", depth, " axes");
  const Dims all = NumbersIn(index);
  Dims places(all.size() / depth);
  for (size_t i = 0; i < all.size(); ++i) {
    const int64_t size = x.SizeOf(first + static_cast<int>(i % depth)).number();
    places[i / depth] = places[i / depth] * size + FromFirst(all[i], size);
  }
  return places;
}

Value Merged(const Value& x, int count) {
  return Regrouped(x, 0, count, {ProductOf(absl::MakeSpan(x.dims).first(count))});
}

Value GatheredNd(const Use& u) {
  const Value x = u.In(0);
  const Value index = u.Known(1);
  const int64_t batches = u.Int("batch_dims", 0);
  Needs(batches >= 0 && batches < index.rank(), "it has ", batches, " axes of a batch");
  Dims places = FlatPlaces(x, static_cast<int>(batches), index);
  const absl::Span<const int64_t> named =
      absl::MakeSpan(x.dims).subspan(batches, index.dims.back());
  const int64_t each = ProductOf(absl::MakeSpan(index.dims).subspan(batches)) / index.dims.back();
  for (int64_t i = 0; i < std::ssize(places); ++i) places[i] += i / each * ProductOf(named);
  const Value flat = Merged(x, static_cast<int>(batches + named.size()));
  for (const int64_t place : places) FromFirst(place, flat.dims[0]);
  return Regrouped(Taken(flat, 0, places), 0, 1, {index.dims.begin(), index.dims.end() - 1});
}

// The first corner and the sizes of the box whose places `index` lists in order, if it does.
std::optional<std::pair<Dims, Dims>> BoxOf(const Dims& index, int64_t depth) {
  const Dims corner(index.begin(), index.begin() + depth);
  Dims sizes(depth);
  for (int64_t axis = 0; axis < depth; ++axis) {
    if (corner[axis] < 0 || index.end()[axis - depth] < corner[axis]) return std::nullopt;
    sizes[axis] = index.end()[axis - depth] - corner[axis] + 1;
  }
  if (ProductOf(sizes) != std::ssize(index) / depth) return std::nullopt;
  for (int64_t i = 0; i < std::ssize(index) / depth; ++i) {
    for (int64_t axis = depth - 1, rest = i; axis >= 0; rest /= sizes[axis--]) {
      if (index[i * depth + axis] != corner[axis] + rest % sizes[axis]) return std::nullopt;
    }
  }
  return std::pair(corner, sizes);
}

Value WithBox(const Value& x, const Value& box, const Dims& corner, int axis = 0) {
  if (axis == std::ssize(corner)) return box;
  const int64_t end = corner[axis] + box.dims[axis];
  if (box.dims[axis] == x.dims[axis]) return WithBox(x, box, corner, axis + 1);
  return Joined({Cut(x, axis, 0, corner[axis]),
                 WithBox(Cut(x, axis, corner[axis], end), box, corner, axis + 1),
                 Cut(x, axis, end, x.dims[axis])},
                axis);
}

Value Scattered(const Use& u, const Value& x, const Value& index, const Value& given) {
  using Binary = Tensor (*)(const Tensor&, const Tensor&);
  static const std::map<std::string, Binary> kReductions = {
      {"none", nullptr},
      {"add", lode::operator+ }, {"mul", lode::operator* }, {"max", Maximum}, {"min", Minimum}};
  const auto reduction = kReductions.find(u.String("reduction", "none"));
  Needs(reduction != kReductions.end(), "there is no such reduction");
  const Dims places = FlatPlaces(x, 0, index);
  if (places.empty()) return x;
  const int depth = static_cast<int>(index.dims.back());
  Needs(given.rank() == index.rank() - 1 + x.rank() - depth, "its updates have ", given.rank(),
        " axes");
  const Value updates = Regrouped(given, 0, index.rank() - 1, {std::ssize(places)});
  if (const auto box = BoxOf(NumbersIn(index), depth); box && reduction->second == nullptr)
    return WithBox(x, Regrouped(updates, 0, 1, box->second), box->first);

  // Each round gives each place one update at most.
  Value flat = Merged(x, depth);
  const int64_t count = flat.dims[0];
  for (size_t next = 0; next < places.size();) {
    Dims sources = Arange(count).ToVector<int64_t>();
    for (; next < places.size() && sources[places[next]] < count; ++next)
      sources[places[next]] = count + static_cast<int64_t>(next);
    const Value replaced = Taken(Joined({flat, updates}, 0), 0, sources);
    const Value updated =
        Value::Of(GreaterEqual(Tensor::From<int64_t>(sources), static_cast<double>(count)));
    flat = reduction->second == nullptr ? replaced
                                        : Chosen(Regrouped(updated, 1, 0, Dims(flat.rank() - 1, 1)),
                                                 Map(flat, replaced, reduction->second), flat);
  }
  return Regrouped(flat, 0, 1, {x.dims.begin(), x.dims.begin() + depth});
}

Value ScatteredNd(const Use& u) {
  const auto* places = u.As<Places>(1);
  if (places == nullptr) return Scattered(u, u.In(0), u.Known(1), u.In(2));
  const Value x = u.In(0);
  const Value updates = u.In(2);
  const int axis = places->index.time->axis;
  Needs(x.InTime(places->coordinate) && updates.InTime(axis) &&
            Alike(x.SizeOf(places->coordinate), places->index.SizeOf(axis)),
        "along time, it must assign to every row");
  const Value rows = AsSequence(x);
  const Value y =
      Scattered(u, rows.WithoutTime(), places->first, AsSequence(updates).WithoutTime());
  return rows.With(y.data, y.dims, y.order);
}

Value Hot(const Use& u) {
  const Value given = u.In(0);
  const Dims depth = u.IntsAt(1);
  const Value values = u.Known(2);
  Needs(depth.size() == 1 && values.dims == Dims{2}, "it takes one depth and two values");
  const Value ids = given.With(FromFirst(Cast(given.data, DType::kInt64), depth[0]));
  const Value hot = Map(Unsqueezed(ids, ids.rank()), Counted(depth[0]), Equal);
  return Moved(Chosen(hot, Cut(values, 0, 1, 2), Cut(values, 0, 0, 1)), ids.rank(),
               ids.Axis(u.Int("axis", -1), 1));
}

Items Largest(const Use& u) {
  const Value x = u.In(0);
  const int axis = x.Axis(u.Int("axis", -1));
  Needs(!x.InTime(axis), "it cannot work along the axis of time");
  const int64_t count =
      u.Has(1) ? static_cast<int64_t>(u.Known(1).Plain().Item<int64_t>()) : u.Int("k");
  const auto [all, along] = x.Around(axis);
  const TopKResult top = TopK(all, count, {along, u.Int("largest", 1) != 0});
  return {x.Resized(top.values, axis, count), x.Resized(top.indices, axis, count)};
}

// Place t of a sequence of n is its place n - 1 - t, and the padding stays.
Value ReversedWithin(const Use& u) {
  const Value x = u.In(0);
  const int time = x.Axis(u.Int("time_axis", 0));
  const int batch = x.Axis(u.Int("batch_axis", 1));
  const std::optional<Sizes> sizes = SizesIn(u.Given(1));
  const auto is_whole = [&](const Size& size) { return Alike(size, x.SizeOf(time)); };
  if (sizes && std::ranges::all_of(sizes->all, is_whole)) return Flipped(x, time);
  Needs(!x.time && time + batch == 1, "its lengths must be those of the whole sequences");
  const Value lengths = Unsqueezed(u.In(1), time);
  const Value places = Unsqueezed(Counted(x.dims[time]), batch);
  const Value index = Map(places, lengths, [](const Tensor& t, const Tensor& n) {
    return Where(Less(t, n), n - 1 - t, t);
  });
  const Values both = Aligned(
      {x, Expanded(Regrouped(index, 2, 0, Dims(x.rank() - 2, 1)), x.shape())}, /*all_rows=*/true);
  return both[0].WithPlain(GatherAlong(both[0].Plain(), both[1].Plain(), time + 1));
}

}  // namespace

Operators IndexOperators() {
  return {
      {"Gather", One(GatheredBy)},
      {"GatherElements", One(GatheredAlong)},
      {"GatherND", One(GatheredNd)},
      {"ScatterND", One(ScatteredNd)},
      {"OneHot", One(Hot)},
      {"TopK", Largest},
      {"ReverseSequence", One(ReversedWithin)},
  };
}

}  // namespace lode::internal::onnx_import
