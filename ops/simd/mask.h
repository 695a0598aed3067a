// Dropout's random mask.
#pragma once

#include <cstdint>

namespace lode::internal::simd {

// Writes or adds `from` to `to`, with a share `rate` of the elements zeroed and the rest scaled up.
// Which ones depends only on `key` and the position, which is `first` for element 0.
template <class T>
void Mask(uint64_t key, double rate, const T* from, T* to, int64_t count, bool add,
          int64_t first = 0);

}  // namespace lode::internal::simd
