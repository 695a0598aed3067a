#include "lode/serve/onnx/import/operators/lines.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "lode/lode.h"

namespace lode::internal::onnx_import {
namespace {

std::vector<double> EntriesOf(const Tensor& line) {
  return Cast(line, DType::kFloat64).ToVector<double>();
}

}  // namespace

Tensor Distances() {
  std::vector<int64_t> all = Arange(-kMiddle, kMiddle + 1).ToVector<int64_t>();
  all.back() = int64_t{1} << 24;
  all.front() = -all.back();
  return Tensor::From<int64_t>(all);
}

Tensor LineOf(const Tensor& scalar) {
  return Tensor::Zeros({kEntries}, scalar.dtype()) + Reshape(scalar, {});
}

std::optional<Tensor> LineIn(const Value& matrix) {
  const int64_t size = matrix.rank() >= 2 ? matrix.dims.back() : 0;
  if (size < 2 || size > kFarthestKey || matrix.dims.end()[-2] != size ||
      ProductOf(matrix.dims) != size * size)
    return std::nullopt;
  const Tensor all = Reshape(matrix.Plain(), {-1});
  const bool by_distance = WithElement(all.dtype(), [&]<class T>() {
    const absl::Span<const T> entries = all.data<T>();
    for (int64_t i = size; i < size * size; ++i) {
      if (i % size > 0 && entries[i] != entries[i - size - 1]) return false;
    }
    return true;
  });
  if (!by_distance) return std::nullopt;
  const Tensor near =
      Clamp(Distances(), static_cast<double>(1 - size), static_cast<double>(size - 1));
  return Gather(all, Where(Less(near, 0), near * static_cast<double>(-size), near));
}

Band BandOf(const Square& scores) {
  const std::vector<double> line = EntriesOf(scores.line);
  const auto is_seen = [](double bias) { return bias > kHidden; };
  const int64_t first = std::ranges::find_if(line, is_seen) - line.begin();
  const int64_t last =
      std::find_if_not(line.begin() + first, line.end(), is_seen) - line.begin() - 1;
  Needs(first <= last && std::ranges::count(line, line[first]) == last + 1 - first &&
            std::ranges::count_if(line, is_seen) == last + 1 - first,
        "its mask is not one band of distances");
  const int64_t own = kMiddle + scores.first_key;
  Needs(first != 1 && last != kEntries - 2, "its mask is wider than ", kFarthestKey, " keys");
  Needs(first <= own && own <= last && (last < kEntries - 1 || first == 0),
        "its mask hides a query's own key, or only earlier ones");
  return {first, last, own};
}

void AddBias(const Bias& bias, const Tensor& weights, const Band& band, AttentionOptions& options) {
  const std::vector<double> line = EntriesOf(bias.line);
  if (!bias.is_index) {
    const std::vector<double> distances = EntriesOf(Distances());
    const auto far = [&](int64_t i) { return std::abs(distances[i] - distances[band.own]); };
    const int64_t next =
        std::clamp(band.own + (band.first < band.own ? -1 : 1), band.first, band.last);
    const double slope = line[next] - line[band.own];
    for (int64_t i = band.first; i <= band.last; ++i) {
      Needs(std::abs(line[i] - line[band.own] - slope * far(i)) <= 1e-6 * std::abs(line[i]),
            "its bias is not in proportion to the distance");
    }
    const Tensor slopes = Reshape(weights, {-1}) * -slope;
    options.slopes = options.slopes.defined() ? options.slopes + slopes : slopes;
    return;
  }
  int64_t reach = 0;
  for (int64_t i = band.first; i < band.last; ++i) {
    if (line[i] != line[i + 1]) reach = std::max({reach, band.own - i, i + 1 - band.own});
  }
  Needs(reach < kFarthestKey - (band.own - kMiddle) && !options.relative_bias.defined(),
        "its bias must be one table, for distances of up to ", kFarthestKey);
  const Tensor entries = Clamp(Arange(band.own - reach, band.own + reach + 1),
                               static_cast<double>(band.first), static_cast<double>(band.last));
  options.relative_bias = Gather(weights, Gather(bias.line, entries), 1);
}

}  // namespace lode::internal::onnx_import
