// Sums of products over three nested loops, which read their operands where they lie.
//
// The order of each sum depends on the nest's sizes and on nothing else, so all targets that have
// FMA give the same bits.
#pragma once

#include <array>
#include <cstdint>

#include "lode/framework/dtype.h"

namespace lode::internal::simd {

// One loop: how often it runs, and how far that moves each of the factors a, b, c and d, and the
// result. A result that does not move is summed over the loop.
struct Axis {
  static constexpr int kResult = 4;
  int64_t size = 1;
  std::array<int64_t, 5> strides = {};

  bool summed() const { return strides[kResult] == 0 && size != 1; }
  // Takes in the loop around it, and returns true, if that only carries on where this one ends.
  bool Absorb(const Axis& outer) {
    for (size_t slot = 0; slot < strides.size(); ++slot) {
      if (outer.strides[slot] != strides[slot] * size) return false;
    }
    size *= outer.size;
    return true;
  }
};

// result = scales[0] a b + scales[1] c d, or one such term alone, which may be summed.
//
// REQUIRES: every stride of `cols` is 0 or 1. If `cols` is summed, it moves a, and `rows` moves the
// result by 1. Otherwise the first factor of a term moves with `cols` unless the second is held,
// and if anything is summed `rows` leaves the result in place.
struct Nest {
  Axis outer;
  Axis rows;
  Axis cols;
  std::array<double, 2> scales = {1, 1};
  int terms = 1;
  bool sums = false;  // Over one of these loops, or one around them.
};

// The first elements of the four factors and of the result. A factor may be the result itself if it
// moves as that does and nothing is summed.
using Pointers = std::array<const void*, 5>;

// With `add`, a sum is added to the result. A nest that sums nothing ignores it.
using NestKernel = void (*)(const Nest& nest, const Pointers& data, bool add);

// The kernel for the strides of `nest`, whatever its sizes.
NestKernel KernelFor(const Nest& nest, DType dtype);

// How a term's two factors are read. A `kMoving` one is a vector at each row, a `kSplat` one an
// element, and a `kHeld` one is the same at each row and stays in registers.
enum class Reading : uint8_t { kMoving, kSplat, kHeld };

inline Reading ReadingOf(const Nest& nest, int factor) {
  if (nest.rows.strides[factor] == 0) return Reading::kHeld;
  return nest.cols.strides[factor] == 0 ? Reading::kSplat : Reading::kMoving;
}

}  // namespace lode::internal::simd
