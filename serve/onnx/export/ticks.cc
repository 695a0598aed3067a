#include "lode/serve/onnx/export/ticks.h"

#include <algorithm>
#include <numeric>

namespace lode::internal::onnx_export {

Ticks::Ticks(const Builder& g, const Layout& layout, Name signal)
    : g_(g), layout_(layout), signal_(std::move(signal)) {
  constexpr int64_t kLongest = 1 << 20;
  const Clocks& clocks = layout.clocks;
  for (int c = 0; c < static_cast<int>(clocks.size()); ++c) {
    const Clock& clock = clocks[c];
    const int64_t frames = clock.period + clock.latency;
    bool repeats = frames <= kLongest && std::lcm(period_, clock.period) <= kLongest;
    for (int64_t n = 0; repeats && n <= frames; ++n)
      repeats = clocks.Count(c, n + clock.period) == clocks.Count(c, n) + clock.rows;
    steady_.push_back(repeats && clock.rows > 0);
    if (repeats) period_ = std::lcm(period_, clock.period);
  }
}

Count Ticks::Plus(const Count& a, const Count& b) const {
  if (a.fixed && b.fixed) return *a.fixed + *b.fixed;
  return a.fixed == 0 ? b : b.fixed == 0 ? a : Count(g_("Add", {NameOf(a), NameOf(b)}));
}

Count Ticks::Minus(const Count& a, const Count& b) const {
  if (b.fixed) return Plus(a, -*b.fixed);
  return a.name == b.name ? Count(0) : Count(g_("Sub", {NameOf(a), b.name}));
}

Count Ticks::Times(const Count& a, int64_t factor) const {
  if (a.fixed) return *a.fixed * factor;
  return factor == 1 ? a : Count(g_("Mul", {a.name, g_.Scalar(factor)}));
}

Count Ticks::AtLeast(const Count& a, int64_t least) const {
  return a.fixed ? Count(std::max(*a.fixed, least)) : Count(g_("Max", {a.name, g_.Scalar(least)}));
}

// As `Clock::Count`.
Count Ticks::OnClock(int clock, const Count& given) const {
  const Clock& own = layout_.clocks[clock];
  if (given.fixed || own.rows == 0) return own.Count(given.fixed.value_or(0), /*ended=*/false);
  const Reach& reach = own.reach;
  Name rows = AtLeast(Plus(Times(given, reach.spread), reach.stride - own.need), 0).name;
  if (reach.stride > 1) rows = g_("Div", {rows, g_.Scalar(reach.stride)});
  if (reach.warm_up == 0) return Count(rows);
  return Count(g_(
      "Mul", {rows, g_("Min", {AtLeast(Plus(given, 1 - reach.warm_up), 0).name, g_.Scalar(1)})}));
}

Count Ticks::Before(int clock, bool absolute) {
  if (const auto known = before_.find({clock, absolute}); known != before_.end())
    return known->second;
  return before_[{clock, absolute}] =
             clock > 0 ? OnClock(clock, Before(layout_.clocks[clock].parent, absolute))
             : absolute || period_ > 1 ? Count(g_.Fresh(absolute ? "frames" : "phase"))
                                       : Count(0);
}

Count Ticks::After(int clock, bool absolute) {
  if (const auto known = after_.find({clock, absolute}); known != after_.end())
    return known->second;
  return after_[{clock, absolute}] =
             clock > 0 ? OnClock(clock, After(layout_.clocks[clock].parent, absolute))
                       : Plus(Before(0, absolute), Count(g_.Size(signal_)));
}

std::vector<std::pair<Name, Name>> Ticks::Counters() {
  std::vector<std::pair<Name, Name>> counters;
  if (before_.contains({0, true})) counters.emplace_back(Before(0, true).name, After(0, true).name);
  if (before_.contains({0, false}) && period_ > 1)
    counters.emplace_back(Before(0, false).name,
                          g_("Mod", {After(0, false).name, g_.Scalar(period_)}));
  return counters;
}

}  // namespace lode::internal::onnx_export
