// The clock of the benchmarks.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <limits>

namespace lode::benchmarks {

// The shortest time that `action` takes, trying for `seconds` and at least once.
inline double BestTime(double seconds, const std::function<void()>& action) {
  using Clock = std::chrono::steady_clock;
  const auto since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  const Clock::time_point first = Clock::now();
  double best = std::numeric_limits<double>::infinity();
  do {
    const Clock::time_point start = Clock::now();
    action();
    best = std::min(best, since(start));
  } while (since(first) < seconds);
  return best;
}

}  // namespace lode::benchmarks
