// Pooling, one axis after another.
#include <algorithm>
#include <cmath>

#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/windows.h"

namespace lode::internal::onnx_import {
namespace {

Value PooledAlong(const Value& given, const Window& window, Reduction kind) {
  if (window.is_trivial()) return given;
  const int axis = window.axis;
  const Size count = window.Count(given.SizeOf(axis));
  const bool is_max = kind == Reduction::kMax;
  const Value x = Padded(given, axis, window.before, window.after,
                         {.value = !is_max                  ? 0
                                   : IsFloat(given.dtype()) ? -INFINITY
                                                            : -0x1p62});
  if (x.InTime(axis)) {
    const PoolingOptions<int64_t> options = {.stride = window.stride, .dilation = window.dilation};
    return AlongTime(x, count, [&](const Tensor& rows) {
      return is_max ? MaxPool1d(rows, window.size, options)
                    : MeanPool1d(rows, window.size, options);
    });
  }
  Needs(count.number() > 0, "no window fits an axis of size ", given.dims[axis]);
  const Tensor places = Unsqueeze(Arange(count.number()), 1) * static_cast<double>(window.stride) +
                        Arange(window.size) * static_cast<double>(window.dilation);
  const Value all =
      Regrouped(Taken(x, axis, places.ToVector<int64_t>()), axis, 1, {count.number(), window.size});
  return Squeezed(Reduced(all, {axis + 1}, kind), axis + 1);
}

// With `ceil_mode`, a last window may run over the end, if it starts before the padding there.
Window RoundedUp(const Use& u, Window window) {
  if (u.Int("ceil_mode", 0) != 0)
    window.after = std::min(window.after + window.stride - 1, window.span() - 1);
  return window;
}

Value MaximaOf(const Use& u, Value x) {
  for (const Window& window : WindowsOn(u, x, u.Ints("kernel_shape"), -INFINITY))
    x = PooledAlong(x, RoundedUp(u, window), Reduction::kMax);
  return x;
}

// Sizes along up to three axes, with `fill` for those that a picture or a signal lacks.
Size3d InThree(Dims sizes, int64_t fill) {
  Needs(sizes.size() <= 3, "it has over three axes of windows");
  sizes.insert(sizes.begin(), 3 - sizes.size(), fill);
  return {sizes[0], sizes[1], sizes[2]};
}

// As [rows, channels of the whole batch, and three axes].
Tensor AsVolumes(const Value& x) {
  Needs(!x.time, "it cannot give or take indices along the axis of time");
  std::vector<Axes> groups = {{0, 1}, {}, {}, {}};
  for (int axis = 2; axis < x.rank(); ++axis) groups[axis + 4 - x.rank()] = {axis};
  return x.Stored(groups);
}

Value FromVolumes(const Value& x, const Tensor& volumes) {
  Dims dims = x.dims;
  for (int axis = 2; axis < x.rank(); ++axis) dims[axis] = volumes.dim(axis - x.rank());
  return x.With(volumes, dims, AxesFrom(0, x.rank()));
}

// Where each channel starts among ONNX's indices, which run through the whole batch.
Value StartsOfChannels(const Value& x, int64_t volume) {
  const Value starts =
      Value::Of(Arange(ProductOf({x.dims[0], x.dims[1]})) * static_cast<double>(volume));
  Dims dims(x.rank(), 1);
  std::copy_n(x.dims.begin(), 2, dims.begin());
  return Reshaped(starts, dims);
}

Items MaxPool(const Use& u) {
  Needs(!u.Gives(1) || u.Int("storage_order", 0) == 0, "its indices must be row-major");
  Value x = u.In(0);
  if (!u.Gives(1)) return {MaximaOf(u, x)};
  Dims sizes, strides, pads, dilations;
  for (const Window& window : WindowsOn(u, x, u.Ints("kernel_shape"), -INFINITY)) {
    Needs(window.before == window.after,
          "with indices, its padding must be the same on both sides");
    sizes.push_back(window.size);
    strides.push_back(window.stride);
    pads.push_back(window.before);
    dilations.push_back(window.dilation);
  }
  const MaxPool3dOptions options = {InThree(sizes, 1), InThree(strides, 1), InThree(pads, 0),
                                    InThree(dilations, 1), u.Int("ceil_mode", 0) != 0};
  const Pooled pooled = MaxPool3d(AsVolumes(x), options);
  return {FromVolumes(x, pooled.values),
          FromVolumes(x, pooled.indices) +
              StartsOfChannels(x, ProductOf(absl::MakeSpan(x.dims).subspan(2)))};
}

Value MaxUnpool(const Use& u) {
  Needs(!u.Has(2), "its indices must be those of the shape that its windows give");
  const Value x = u.In(0);
  Dims sizes;
  for (const Window& window : ListedWindows(u, x, u.Ints("kernel_shape")))
    sizes.push_back(
        ((x.SizeOf(window.axis) - 1) * window.stride + window.size - window.before - window.after)
            .number());
  const Size3d size = InThree(sizes, 1);
  const Values both =
      Aligned({x, u.In(1) - StartsOfChannels(x, ProductOf(sizes))}, /*all_rows=*/true);
  Needs(both[1].dims == x.dims, "its indices have another shape");
  return FromVolumes(both[0], MaxUnpool3d(AsVolumes(both[0]), AsVolumes(both[1]), size));
}

// The mean with zeros for the padding, over the same mean of ones for what counts.
Value AveragePool(const Use& u) {
  const Value given = u.In(0);
  Value x = given;
  const Dims sizes = u.Ints("kernel_shape");
  const bool counts_padding = u.Int("count_include_pad", 0) != 0;
  const std::vector<Window> windows = WindowsOn(u, x, sizes, 0);
  for (const Window& window : windows) {
    const Window whole = RoundedUp(u, window);
    const Size length = x.SizeOf(window.axis);
    Needs(counts_padding || Alike(length, given.SizeOf(window.axis)),
          "its padding varies with the length");
    x = PooledAlong(x, whole, Reduction::kMean);
    if (counts_padding ? whole.after == window.after : whole.before + whole.after == 0) continue;
    std::vector<Size> shape(x.rank(), 1);
    shape[window.axis] = length;
    const Value ones = Padded(Filled(shape, Tensor::Full({}, 1, x.dtype())), window.axis,
                              window.before, window.after, {.value = counts_padding ? 1.0 : 0.0});
    Window rest = whole;
    rest.before = 0;
    rest.after -= window.after;
    x = x / PooledAlong(ones, rest, Reduction::kMean);
  }
  return x;
}

Operator Global(Reduction kind) {
  return One([kind](const Use& u) {
    const Value x = u.In(0);
    return Reduced(x, AxesFrom(2, x.rank()), kind);
  });
}

}  // namespace

Operators PoolingOperators() {
  return {
      {"MaxPool", MaxPool},
      {"MaxUnpool", One(MaxUnpool)},
      {"AveragePool", One(AveragePool)},
      {"GlobalAveragePool", Global(Reduction::kMean)},
      {"GlobalMaxPool", Global(Reduction::kMax)},
  };
}

}  // namespace lode::internal::onnx_import
