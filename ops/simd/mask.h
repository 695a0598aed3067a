// Dropout's random mask.
#pragma once

#include <cmath>
#include <cstdint>

#include "lode/framework/view.h"

namespace lode::internal::simd {

// A share of elements that is dropped, as `Mask` wants it.
struct DropRate {
  explicit DropRate(double rate)
      : threshold(std::round(rate * 0x1p24)), scale(rate < 1 ? 1 / (1 - rate) : 0) {}

  double threshold;
  double scale;
};

// Writes or adds `from` to `to`, with a share `rate` of the elements zeroed and the rest scaled up.
// Which ones depends only on the row's key and the position, which is `first` for column 0.
template <class T>
void Mask(const uint64_t* keys, const DropRate& rate, const View<const T>& from, const View<T>& to,
          bool add, int64_t first = 0);

}  // namespace lode::internal::simd
