// Probabilities held as their logarithms.
#pragma once

#include <algorithm>
#include <cmath>

#include "lode/ops/structured/probability.h"

namespace lode::internal {

// ln(e^a + e^b).
inline double LogAdd(double a, double b) {
  if (a == kLogZero) return b;
  if (b == kLogZero) return a;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

}  // namespace lode::internal
