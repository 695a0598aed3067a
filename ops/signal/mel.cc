#include <algorithm>
#include <cmath>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "lode/framework/log.h"
#include "lode/framework/mutex.h"
#include "lode/ops/activations.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/cast.h"
#include "lode/ops/matmul.h"
#include "lode/ops/spectrum.h"

namespace lode {
namespace {

using internal::Require;

// Slaney's scale is linear up to 1 kHz, which is 15 mels, and then takes 27 mels to a factor 6.4.
double Mels(double hertz, bool slaney) {
  if (!slaney) return 2595 * std::log10(1 + hertz / 700);
  return hertz < 1000 ? hertz * 0.015 : 15 + 27 * std::log(hertz / 1000) / std::log(6.4);
}

double Hertz(double mels, bool slaney) {
  if (!slaney) return 700 * (std::pow(10, mels / 2595) - 1);
  return mels < 15 ? mels / 0.015 : 1000 * std::pow(6.4, (mels - 15) / 27);
}

// Such a band is a constant. The same filters are made for each batch, so each set is told of once.
void WarnOfEmptyBands(std::string_view who, const MelOptions& o, int64_t empty) {
  static internal::Mutex mutex;
  const std::string line = internal::Text(
      who, ": ", empty, " of the ", o.bands, " bands are narrower than a bin of frames of ",
      o.spectrum.size, " samples at ", o.sample_rate,
      " Hz, and so are empty; use fewer bands, or a larger spectrum.size");
  std::unique_lock lock(mutex);
  static std::set<std::string> told;
  const bool is_new = told.insert(line).second;
  lock.unlock();
  if (is_new) LogWarning(line);
}

Tensor Filters(std::string_view who, const MelOptions& o, DType dtype) {
  const int64_t bins = o.spectrum.size / 2 + 1;
  const int64_t half_rate = o.sample_rate / 2;
  const auto top = static_cast<double>(half_rate);
  const double high = o.high == 0 ? top : o.high;
  Require(bins > 1 && o.bands > 0, who, "cannot make ", o.bands, " bands of frames of ",
          o.spectrum.size, " samples");
  Require(o.low >= 0 && o.low < high && high <= static_cast<double>(o.sample_rate) / 2, who,
          "the range from ", o.low, " to ", high, " Hz does not lie within half the sample rate, ",
          o.sample_rate);
  const auto edge = [&, first = Mels(o.low, o.slaney), last = Mels(high, o.slaney)](int64_t i) {
    const double share = static_cast<double>(i) / static_cast<double>(o.bands + 1);
    return Hertz(first + (last - first) * share, o.slaney);
  };
  int64_t empty = 0;
  const Tensor filters = Tensor::Generate<double>({bins, o.bands}, [&](absl::Span<double> weights) {
    for (int64_t band = 0; band < o.bands; ++band) {
      const double left = edge(band);
      const double middle = edge(band + 1);
      const double right = edge(band + 2);
      const double height = o.slaney ? 2 / (right - left) : 1;
      bool is_empty = true;
      // As in torchaudio, the last bin counts as half the sample rate for an odd size too.
      for (int64_t bin = 0; bin < bins; ++bin) {
        const double hertz = top * static_cast<double>(bin) / static_cast<double>(bins - 1);
        const double side =
            std::min((hertz - left) / (middle - left), (right - hertz) / (right - middle));
        weights[bin * o.bands + band] = height * std::max(side, 0.0);
        is_empty = is_empty && side <= 0;
      }
      if (is_empty) ++empty;
    }
  });
  if (empty > 0) WarnOfEmptyBands(who, o, empty);
  return Cast(filters, dtype);
}

}  // namespace

Tensor MelFilters(const MelOptions& options, DType dtype) {
  return Filters("MelFilters", options, dtype);
}

Tensor LogMel(const Tensor& samples, const MelOptions& options) {
  Require(options.offset >= 0, "LogMel", "the offset ", options.offset, " is negative");
  const Tensor power = PowerSpectrum(samples, options.spectrum);
  return Log(MatMul(power, Filters("LogMel", options, power.dtype())) + options.offset);
}

}  // namespace lode
