// Sums of very many terms. One chain of float32 additions is off by a hundredth after a million.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lode/framework/memory.h"
#include "lode/ops/kernel/rows.h"

namespace lode::internal {

// Writes the sum of the terms [first, last) to `out`, or adds it. `part(begin, end, to, add)` does
// the same for at most `chain` terms. The order depends on the number of terms alone.
template <class T, class Part>
void LongSum(int64_t first, int64_t last, int64_t chain, View<T> out, bool add, const Part& part) {
  constexpr int64_t kFew = 128;
  // What `out` holds may be a long sum already, so only a few terms go to it one by one.
  if (last - first <= (add ? std::min(chain, kFew) : chain)) return part(first, last, out, add);
  int64_t block = chain;
  while (block * kFew < last - first) block *= kFew;
  const Scratch<T> room(out.size());
  const View<T> partial = {room.data(), out.rows, out.cols, out.cols};
  for (int64_t begin = first; begin < last; begin += block, add = true) {
    LongSum(begin, std::min(begin + block, last), chain, add ? partial : out, false, part);
    if (add) CopyRows<T>(partial, out, true);
  }
}

// The same for the rows `row(position)` of each of `positions`, of which there is at least one.
template <class T, class Row>
void SumPicked(absl::Span<const int64_t> positions, const Row& row, View<T> out, bool add) {
  LongSum(0, std::ssize(positions), 256, out, add,
          [&](int64_t begin, int64_t end, View<T> to, bool started) {
            for (int64_t i = begin; i < end; ++i) {
              simd::Copy<T>(row(positions[i]), to, started || i > begin);
            }
          });
}

}  // namespace lode::internal
