// The optimisers' loops.
#pragma once

#include <cstdint>

namespace lode::internal::simd {

// One step for a weight w with gradient g, running mean m and running square v. First g += l2 w and
// w *= shrink. Then w -= rate d, where d is:
//
//   kMomentum   m = momentum m + g;  d = m, or g + momentum m after Nesterov
//   kScaled     v = keep v + gain g^2;  g /= root_scale sqrt(v) + epsilon;  then as kMomentum
//   kAdam       the same v and divisor;  m = momentum m + (1 - momentum) g;  d = m / divisor
struct UpdateRule {
  enum Kind : uint8_t { kMomentum, kScaled, kAdam };
  Kind kind = kMomentum;
  double rate = 0;
  double l2 = 0;
  double shrink = 1;
  double momentum = 0;
  bool nesterov = false;
  double keep = 0;
  double gain = 0;
  double root_scale = 1;
  double epsilon = 0;

  bool has_mean() const { return kind == kAdam || momentum != 0; }
  bool has_square() const { return kind != kMomentum; }
};

// Applies the rule to `count` weights in place. `m` and `v` are read only if the rule has them.
template <class T>
void Update(const UpdateRule& rule, const T* g, T* w, T* m, T* v, int64_t count);

// False if any of `count` values is NaN or infinite.
template <class T>
bool AllFinite(const T* values, int64_t count);

}  // namespace lode::internal::simd
