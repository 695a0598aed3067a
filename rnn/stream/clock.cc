#include "lode/rnn/stream/clock.h"

#include <cmath>
#include <numeric>
#include <tuple>

#include "lode/framework/error.h"

namespace lode::internal {
namespace {

// The rows of a period, which some sums go through one by one.
constexpr int64_t kLongestPattern = int64_t{1} << 20;

auto PaceOf(int parent, const Reach& reach, int64_t need) {
  return std::tuple(parent, need, reach.stride, reach.spread, reach.extra,
                    std::max<int64_t>(reach.warm_up, 1), reach.fills_empty && reach.extra > 0,
                    reach.exact && reach.stride > 1, reach.last);
}

}  // namespace

int Clocks::After(int parent, const Reach& reach, int64_t need, std::string_view who) {
  const auto pace = PaceOf(parent, reach, need);
  if (pace == PaceOf(parent, {}, 1)) return parent;
  const auto same = std::ranges::find(
      all_, pace, [](const Clock& clock) { return PaceOf(clock.parent, clock.reach, clock.need); });
  if (same != all_.end()) return static_cast<int>(same - all_.begin());
  Require(all_[parent].rows > 0, who,
          "only row-wise ops can follow a SequenceTail, whose rows all come at the end");
  if (reach.last > 0) {
    all_.push_back({.parent = parent, .reach = reach, .rows = 0});
    return static_cast<int>(size()) - 1;
  }

  const int64_t places = all_[parent].rows * reach.spread;
  Require(places <= kLongestPattern, who, "the model raises its rate more than ", kLongestPattern,
          " times");
  const int64_t periods = reach.stride / std::gcd(places, reach.stride);
  const int64_t far = std::max({std::abs(need), std::abs(reach.extra), reach.warm_up});
  const auto require_near = [&](int64_t frames) {
    Require(frames <= kFarthest, who, "the model's strides or latency come to more than ",
            kFarthest, " frames");
  };
  require_near(std::max(all_[parent].period * periods, far * all_[parent].period / places));
  Clock own = {parent, reach, need, all_[parent].period * periods, places * periods / reach.stride};
  own.spare = std::min(kFarthest,
                       (all_[parent].spare * reach.spread + reach.extra + need - 1) / reach.stride);
  all_.push_back(own);
  const int clock = static_cast<int>(size()) - 1;
  for (int64_t j = 0; j < own.rows; ++j)
    own.latency = std::max(own.latency, FramesFor(clock, j + 1) - 1 - j * own.period / own.rows);
  require_near(own.latency + 1);
  all_.back() = own;
  return clock;
}

int64_t Clocks::MostFrames() const {
  int64_t places = 1;
  for (size_t c = 1; c < size(); ++c)
    places = std::max(places, all_[all_[c].parent].rows * all_[c].reach.spread);
  return (int64_t{1} << 60) / places;
}

int64_t Clocks::FramesFor(int clock, int64_t count, bool ended) const {
  for (; clock > 0; clock = all_[clock].parent) {
    const Reach& reach = all_[clock].reach;
    const int64_t need = ended ? 1 - reach.extra : all_[clock].need;
    count = CeilingOf((count - 1) * reach.stride + need, reach.spread);
    if (!ended) count = std::max(count, reach.warm_up);
  }
  return count;
}

// It is furthest ahead just before the other gets a row: the first, or one of a steady pattern.
std::optional<int64_t> Clocks::Lead(int clock, int other) const {
  const Clock& a = all_[clock];
  const Clock& b = all_[other];
  const int64_t pattern = std::lcm(a.rows, b.rows);
  if (pattern == 0 || a.period * b.rows != b.period * a.rows || pattern > kLongestPattern ||
      pattern / a.rows * a.period > kFarthest) {
    return std::nullopt;
  }
  const auto lead_at = [&](int64_t j) { return Count(clock, FramesFor(other, j + 1) - 1) - j; };
  const auto shortest = [&](int64_t j) {
    return std::minmax({FramesFor(clock, j, /*ended=*/true), FramesFor(other, j, /*ended=*/true)});
  };
  const int64_t steady = Count(other, std::max(a.latency, b.latency) + 1);
  int64_t lead = lead_at(0);
  bool end_alike = false;
  for (int64_t j = steady; j < steady + pattern; ++j) {
    lead = std::max(lead, lead_at(j));
    end_alike |= shortest(j).second < shortest(j + 1).first;
  }
  return end_alike ? std::optional(lead) : std::nullopt;
}

}  // namespace lode::internal
