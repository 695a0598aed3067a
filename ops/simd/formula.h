// What an elementwise op computes, as data.
#pragma once

#include <cstdint>

#include "lode/ops/simd/unary.h"

namespace lode::internal::simd {

struct Formula {
  enum Code : uint8_t {
    kAdd,  // These are a + b and so on, in the order of `Binary`.
    kSubtract,
    kMultiply,
    kDivide,
    kAtan2,
    kPow,
    kPowByBase,
    kPowByExponent,
    kCopy,    // a
    kNegate,  // -a
    kMap,     // unary(a)
    kSlope,   // b times the slope of `unary`, which is known from a; see `MapGradient`.
  };
  Code code = kCopy;
  Unary unary = {};
  double parameter = 0;  // Of `unary`.

  bool takes_two() const { return code < kCopy || code == kSlope; }
};

}  // namespace lode::internal::simd
