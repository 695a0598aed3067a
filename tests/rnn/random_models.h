// Random models that can stream, for property tests.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "lode/lode.h"

namespace lode::testing {

// Of the rows that the models take and give.
inline constexpr int64_t kWidth = 8;
using Layer = std::function<Tensor(const Tensor&)>;

// Numbers below a bound, one after another.
class Draws {
 public:
  explicit Draws(uint64_t seed) : random_(seed) {}
  int64_t operator()(int64_t bound) { return random_.Below(count_++, bound); }

 private:
  Random random_;
  int64_t count_ = 0;
};

template <class Recurrence>
Layer OutputOf(const Recurrence& layer) {
  return [layer](const Tensor& x) { return layer(x).output; };
}

// Sequences of random rows.
Tensor Frames(const std::vector<int64_t>& lengths, uint64_t seed, DType dtype = DType::kFloat32);

// Recurrences, convolutions, poolings, spectra, attention and running sums, in a row and side by
// side. They may lower the rate, raise it, and look ahead. The seed decides the layers, and `p`
// their weights.
Layer RandomLayers(const Parameters& p, uint64_t seed);

// Those, compiled, with weights from the same seed.
Function RandomModel(uint64_t seed, DType dtype = DType::kFloat32);

}  // namespace lode::testing
