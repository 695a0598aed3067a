// Resampling, and Fourier transforms.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "lode/framework/allowance.h"
#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/operators.h"

namespace lode::internal::onnx_import {
namespace {

struct Resampling {
  std::string mode;
  std::string coordinates;
  std::string rounding;  // Empty before opset 11, which left it open.

  // The place of the operand that place `i` of the result lies at. It is whole for "nearest".
  // Floats decide a tie, as they do elsewhere.
  double PlaceOf(int64_t i, double factor, int64_t from, int64_t to) const {
    const auto at = static_cast<float>(i);
    const auto scale = static_cast<float>(factor);
    double place = (at + 0.5f) / scale - 0.5f;
    if (coordinates == "asymmetric") place = at / scale;
    if (coordinates == "tf_half_pixel_for_nn") place = (at + 0.5f) / scale;
    // As in PyTorch and ONNX Runtime. ONNX's own test takes the size before it is rounded.
    if (coordinates == "align_corners")
      place = at * static_cast<float>(from - 1) / static_cast<float>(to - 1);
    if (to == 1 && (coordinates == "align_corners" || coordinates == "pytorch_half_pixel"))
      place = 0;
    if (mode != "nearest") return place;
    if (rounding.empty()) return scale < 1 ? std::ceil(place) : std::floor(place);
    if (rounding == "floor" || rounding == "ceil")
      return rounding == "floor" ? std::floor(place) : std::ceil(place);
    return rounding == "round_prefer_ceil" ? std::floor(place + 0.5) : std::ceil(place - 0.5);
  }
};

Value AlongAxisOf(const Value& x, int axis, const std::vector<double>& weights) {
  const Value vector = Value::Of(Cast(Tensor::From<double>(weights), x.dtype()));
  return Regrouped(vector, 1, 0, Dims(x.rank() - 1 - axis, 1));
}

Value ResampledInRow(const Value& x, int axis, const Resampling& how, double scale, int64_t size) {
  const int64_t from = x.dims[axis];
  Needs(from > 0, "an axis is empty");
  Spend(ProductOf({size, 32}), "the size of the result");
  Dims below(size);
  Dims above(size);
  std::vector<double> weights(size);
  for (int64_t i = 0; i < size; ++i) {
    const double place =
        std::clamp(how.PlaceOf(i, scale, from, size), 0.0, static_cast<double>(from - 1));
    below[i] = static_cast<int64_t>(place);
    above[i] = std::min(below[i] + 1, from - 1);
    weights[i] = place - std::floor(place);
  }
  const Value first = Taken(x, axis, below);
  if (how.mode == "nearest") return first;
  return first + (Taken(x, axis, above) - first) * AlongAxisOf(x, axis, weights);
}

// Each row becomes `factor` rows, which lie between it and its neighbours.
Value ResampledInTime(const Value& x, int axis, const Resampling& how, const Size& scale) {
  Needs(scale.fixed() && scale.whole() && scale.number() > 0 && how.coordinates != "align_corners",
        "along time it must raise the rate by a whole factor, and not align the corners");
  const int64_t factor = scale.number();
  Spend(ProductOf({factor, 32}), "the size of the result");
  std::optional<Value> sum;
  for (const int shift : {-1, 0, 1}) {
    std::vector<double> weights(factor);
    for (int64_t i = 0; i < factor; ++i)
      weights[i] =
          std::max(1 - std::abs(how.PlaceOf(i, static_cast<double>(factor), 0, 0) - shift), 0.0);
    if (std::ranges::max(weights) == 0) continue;
    const Value rows =
        Unsqueezed(Padded(AsSequence(x), axis, -shift, shift, {PadMode::kEdge}), axis + 1);
    const Value term = rows * AlongAxisOf(rows, axis + 1, weights);
    sum = sum ? *sum + term : term;
  }
  return Reshaped(sum.value(), x.dims, axis);
}

// The whole factor by which `size` exceeds `length`, if there is one.
Size FactorBetween(const Size& size, const Size& length) {
  constexpr int64_t kLong = int64_t{1} << 32;
  const int64_t at = size.fixed() ? length.length()->declared : kLong;
  const Size factor = Size(size.At(at)) / length.At(at);
  Needs(size.fixed() || Alike(length * factor, size),
        "along time it must raise the rate by a whole factor");
  return factor;
}

Value ResizedBy(const Use& u) {
  const bool early = u.op() == "Upsample" || u.opset() < 11;
  const Resampling how = {
      u.String("mode", "nearest"),
      early ? "asymmetric" : u.String("coordinate_transformation_mode", "half_pixel"),
      early ? "" : u.String("nearest_mode", "round_prefer_floor")};
  Needs(how.mode == "nearest" || how.mode == "linear", "Lode does not resample by the mode ",
        Quoted(how.mode));
  Needs(how.coordinates != "tf_crop_and_resize" && how.coordinates != "half_pixel_symmetric" &&
            u.Int("antialias", 0) == 0 &&
            u.String("keep_aspect_ratio_policy", "stretch") == "stretch",
        "Lode does not crop, centre, filter or keep the aspect ratio as it resamples");
  Value x = u.In(0);
  const std::vector<Size> sizes = !early && u.Has(3) ? u.SizesAt(3) : std::vector<Size>();
  const std::vector<double> scales =
      sizes.empty() ? u.NumbersAt(early ? 1 : 2) : std::vector<double>();
  const Dims axes = u.Ints("axes");
  const size_t count = axes.empty() ? x.rank() : axes.size();
  Needs(sizes.size() + scales.size() == count, "it needs a size or a scale for each of ", count,
        " axes");
  for (size_t i = 0; i < count; ++i) {
    const int axis = axes.empty() ? static_cast<int>(i) : x.Axis(axes[i]);
    const Size length = x.SizeOf(axis);
    if (sizes.empty() ? scales[i] == 1 : Alike(sizes[i], length)) continue;
    Needs(!sizes.empty() || (scales[i] > 0 && scales[i] < 0x1p30), "it has the scale ",
          scales.empty() ? 0 : scales[i]);
    if (x.InTime(axis)) {
      x = ResampledInTime(
          x, axis, how,
          sizes.empty() ? Size::Of(scales[i]).value_or(0) : FactorBetween(sizes[i], length));
      continue;
    }
    const auto from = static_cast<double>(x.dims[axis]);
    // The product is one of floats, so that 10 times 0.7 is 7.
    const int64_t size =
        sizes.empty()
            ? static_cast<int64_t>(std::min(static_cast<float>(from * scales[i]), 0x1p60f))
            : sizes[i].number();
    x = ResampledInRow(x, axis, how, sizes.empty() ? scales[i] : static_cast<double>(size) / from,
                       size);
  }
  return x;
}

// `x` [..., size, 1 or 2] to [..., bins, 2], as a product with a matrix.
Value Transformed(const Value& x, int64_t bins, bool inverse) {
  const int64_t size = x.SizeOf(x.rank() - 2).number();
  const int64_t parts = x.SizeOf(x.rank() - 1).number();
  Needs(size > 0 && (parts == 1 || parts == 2), "its operand is neither real nor complex");
  const double turn = (inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(size);
  const double scale = inverse ? 1 / static_cast<double>(size) : 1;
  const Tensor matrix = WithFloat(x.dtype(), [&]<class T>() {
    return Tensor::Generate<T>({size * parts, 2 * bins}, [&](absl::Span<T> all) {
      for (int64_t row = 0; row < size * parts; ++row) {
        for (int64_t bin = 0; bin < bins; ++bin) {
          const double angle = turn * static_cast<double>(row / parts * bin % size) +
                               (row % parts == 1 ? std::numbers::pi / 2 : 0);
          all[2 * (row * bins + bin)] = static_cast<T>(scale * std::cos(angle));
          all[2 * (row * bins + bin) + 1] = static_cast<T>(scale * std::sin(angle));
        }
      }
    });
  });
  const Value y = Multiplied(Regrouped(x, x.rank() - 2, 2, {size * parts}), Value::Of(matrix));
  return Regrouped(y, y.rank() - 1, 1, {bins, 2});
}

Value Dft(const Use& u) {
  const bool inverse = u.Int("inverse", 0) != 0;
  const bool onesided = u.Int("onesided", 0) != 0;
  Needs(!inverse || !onesided, "its inverse must take all the bins");
  Value x = u.In(0);
  const int axis = x.Axis(u.Has(2) ? u.Known(2).Plain().Item<int64_t>()
                                   : u.Int("axis", u.opset() < 20 ? 1 : -2));
  Needs(axis < x.rank() - 1 && IsFloat(x.dtype()),
        "it needs floats, and cannot run along their last axis");
  const int64_t size = u.Has(1) ? u.Known(1).Plain().Item<int64_t>() : x.SizeOf(axis).number();
  x = Moved(Padded(x, axis, 0, (size - x.SizeOf(axis)).number()), axis, x.rank() - 2);
  return Moved(Transformed(x, onesided ? size / 2 + 1 : size, inverse), x.rank() - 2, axis);
}

Value Stft(const Use& u) {
  Needs(u.Int("onesided", 1) != 0, "it must be one-sided");
  Value x = u.In(0);
  if (x.rank() == 2) x = Unsqueezed(x, 2);
  Needs(x.rank() == 3 && Alike(x.SizeOf(2), 1) && !x.InTime(0), "it takes a batch of real signals");
  const int64_t size = u.Has(2) ? ProductOf(u.Known(2).dims) : u.Known(3).Plain().Item<int64_t>();
  const SpectrumOptions options = {
      .size = size,
      .hop = u.Known(1).Plain().Item<int64_t>(),
      .taper = u.Has(2) ? Reshape(u.Known(2).Plain(), {-1}) : Tensor::Full({size}, 1, x.dtype())};
  const auto spectrum = [&](const Tensor& samples) {
    return Spectrum(Reshape(samples, {-1}), options);
  };
  const Size frames = ((x.SizeOf(1) - size) / options.hop).Floor() + 1;
  Values items;
  for (int64_t i = 0; i < x.dims[0]; ++i) {
    const Value one = Cut(x, 0, i, i + 1);
    const Value y = one.time ? AlongTime(one, frames, spectrum)
                             : one.With(WithinRows(one.Stored({{1}, {2}}), spectrum));
    items.push_back(
        y.With(y.data, {1, one.time ? 1 : frames.number(), size / 2 + 1, 2}, {1, 2, 3}));
  }
  Needs(!items.empty(), "its batch is empty");
  return Joined(items, 0);
}

}  // namespace

Operators SignalOperators() {
  return {{"Resize", One(ResizedBy)},
          {"Upsample", One(ResizedBy)},
          {"DFT", One(Dft)},
          {"STFT", One(Stft)}};
}

}  // namespace lode::internal::onnx_import
