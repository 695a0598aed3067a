// The two number types that sums over paths are taken in. An algorithm is written once for both. It
// runs first on plain doubles, rescaled at each step, which need no exp or log in the inner loop.
// If a value comes near enough to underflow that something might be lost, it runs again on
// logarithms.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

namespace lode::internal {

inline constexpr double kLogZero = -std::numeric_limits<double>::infinity();

// A number that is not negative, held as its logarithm. It starts as 0.
struct LogNumber {
  double log = kLogZero;

  friend LogNumber operator+(LogNumber a, LogNumber b) {
    if (a.log == kLogZero) return b;
    if (b.log == kLogZero) return a;
    return {std::max(a.log, b.log) + std::log1p(std::exp(-std::abs(a.log - b.log)))};
  }
  friend LogNumber operator*(LogNumber a, LogNumber b) { return {a.log + b.log}; }
  friend LogNumber operator/(LogNumber a, LogNumber b) { return {a.log - b.log}; }
  LogNumber& operator+=(LogNumber other) { return *this = *this + other; }
  bool operator==(const LogNumber&) const = default;
};

template <class N>
N FromLog(double log) {
  if constexpr (std::is_same_v<N, double>) {
    return std::exp(log);
  } else {
    return {log};
  }
}

inline double LogOf(double x) { return std::log(x); }
inline double LogOf(LogNumber x) { return x.log; }
inline double ValueOf(double x) { return x; }
inline double ValueOf(LogNumber x) { return std::exp(x.log); }

// A step multiplies a state by at most two factors. These bounds, about 1e-43 and 1e-210, keep the
// product above the least double.
template <class N>
bool IsSafeFactor(double log) {
  return std::is_same_v<N, LogNumber> || log >= -100 || log == kLogZero;
}
inline bool IsSafeState(double x) { return x >= 1e-210 || x == 0; }
inline bool IsSafeState(LogNumber /*x*/) { return true; }

// Scales `count` states to a sum of 1, unless all are 0, and adds the logarithm of their sum to
// `log_total`. False if one of them is then unsafe.
template <class N>
bool Rescale(N* states, int64_t count, double& log_total) {
  N sum = {};
  for (int64_t i = 0; i < count; ++i) sum += states[i];
  log_total += LogOf(sum);
  if (sum == N{}) return true;
  const N factor = FromLog<N>(0) / sum;
  bool safe = true;
  for (int64_t i = 0; i < count; ++i) {
    states[i] = states[i] * factor;
    safe &= IsSafeState(states[i]);
  }
  return safe;
}

// `part` / `whole`, where 0 / 0 is 0.
template <class N>
N Share(N part, N whole) {
  return whole == N{} ? N{} : part / whole;
}

// What to subtract from `count` log scores to bring the largest to 0.
template <class T>
double Peak(const T* scores, int64_t count) {
  const double peak = *std::max_element(scores, scores + count);
  return peak == kLogZero ? 0 : peak;
}

// Calls `attempt.template operator()<N>()` on doubles and, if that gives false, on logarithms.
template <class Attempt>
void WithEnoughRange(const Attempt& attempt) {
  if (!attempt.template operator()<double>()) attempt.template operator()<LogNumber>();
}

}  // namespace lode::internal
