#include "lode/ops/index/choice.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "lode/framework/float_mode.h"
#include "lode/framework/memory.h"
#include "lode/ops/simd/reduce.h"

namespace lode::internal {
namespace {

// Where the running sum of `weights` first passes `mass`, which is left with what remained of it
// there. If rounding keeps it from passing, the last weight that is not 0.
template <class Weights>
int64_t IndexAtMass(const Weights& weights, double& mass) {
  int64_t last = std::ssize(weights) - 1;
  while (last > 0 && weights[last] == 0) --last;
  int64_t i = 0;
  for (; i < last && mass >= weights[i]; ++i) mass -= weights[i];
  return i;
}

double Total(absl::Span<const float> weights) {
  std::array<double, 4> lanes = {};
  const size_t whole = weights.size() / lanes.size() * lanes.size();
  for (size_t i = 0; i < whole; i += lanes.size()) {
    for (size_t j = 0; j < lanes.size(); ++j) lanes[j] += weights[i + j];
  }
  return std::accumulate(weights.begin() + whole, weights.end(),
                         std::accumulate(lanes.begin(), lanes.end(), 0.0));
}

// Sets to 0 all but the fewest largest weights that come to `mass`. Such floats are in the order of
// their bits, so the least to keep is found a digit at a time, from the sum for each digit.
void KeepLargest(absl::Span<float> weights, double mass) {
  constexpr int kBits = 10;  // Weights are at most 1, which takes three such digits.
  constexpr uint32_t kLargest = (1 << kBits) - 1;
  PoolVector<float> among(weights.begin(), weights.end());
  for (int shift = 2 * kBits; shift >= 0; shift -= kBits) {
    const auto rank = [shift](float weight) {
      return ~std::bit_cast<uint32_t>(weight) >> shift & kLargest;
    };
    std::array<double, kLargest + 1> sums = {};
    for (const float weight : among) sums[rank(weight)] += weight;
    const int64_t reached = IndexAtMass(sums, mass);
    std::erase_if(among, [&](float weight) { return rank(weight) != reached; });
  }
  const float least = among.front();
  for (float& weight : weights) weight = weight < least ? 0 : weight;
  for (float& weight : weights) {
    if (weight != least) continue;
    if (mass < 0) weight = 0;
    mass -= least;
  }
}

}  // namespace

int64_t Choose(absl::Span<const double> scores, double temperature, double top_p, double uniform) {
  const FloatMode mode;
  const int64_t count = std::ssize(scores);
  double peak = 0;
  simd::Extreme<double>({scores.data(), count, 1, 1}, false, &peak);
  const Scratch<float> room(count);
  const absl::Span<float> weights(room.data(), count);
  // Kept finite and above 0, so that neither the peak nor an impossible score gives NaN.
  const double sharpness = std::clamp(1 / temperature, 1e-300, 1e300);
  std::ranges::transform(scores, weights.begin(), [=](double score) {
    return static_cast<float>((score - peak) * sharpness);
  });
  simd::PutExp<float>(weights.data(), count, 0, 1, 0, weights.data(), false);
  // A hair less, so that a sum that is `top_p` but for rounding is enough.
  if (top_p < 1) KeepLargest(weights, top_p * (1 - 1e-6) * Total(weights));
  double mass = uniform * Total(weights);
  return IndexAtMass(weights, mass);
}

}  // namespace lode::internal
