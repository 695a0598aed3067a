// Probabilities held as their logarithms.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "lode/ops/structured/probability.h"

namespace lode::internal {

// ln(e^a + e^b).
inline double LogAdd(double a, double b) {
  if (a == kLogZero) return b;
  if (b == kLogZero) return a;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

// Puts the log softmax of `count` logits in `logs`. False if it is not finite.
template <class T>
bool FindLogSoftmax(const T* logits, int64_t count, std::vector<double>& logs) {
  const double peak = Peak(logits, count);
  double sum = 0;
  for (int64_t c = 0; c < count; ++c) sum += std::exp(logits[c] - peak);
  const double log_sum = peak + std::log(sum);
  logs.resize(count);
  for (int64_t c = 0; c < count; ++c) logs[c] = logits[c] - log_sum;
  return sum >= 1;
}

}  // namespace lode::internal
