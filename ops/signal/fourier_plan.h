// What the ops on Fourier terms of one size work out ahead.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include "lode/framework/reach.h"
#include "lode/framework/rule.h"
#include "lode/framework/threads.h"
#include "lode/ops/simd/fourier.h"

namespace lode::internal {

inline constexpr int64_t kLargestFrame = 1 << 16;

// Calls `body(first, last)`, in parallel, on as many of `count` frames as are transformed at once.
template <class Body>
void ForFramesAbreast(int64_t count, int64_t size, const Body& body) {
  constexpr int64_t kAbreast = simd::kFramesAbreast;
  ParallelForEach(CeilingOf(count, kAbreast), 4 * size * kAbreast,
                  [&](int64_t i) { body(i * kAbreast, std::min((i + 1) * kAbreast, count)); });
}

template <class T>
struct FourierPlan {
  explicit FourierPlan(int64_t size);

  simd::Fourier<T> fourier;
  // The transposed transform of terms times these is the inverse one.
  std::vector<T> inverse;
};

// An op's plans. Each is fetched at its first use, so that what a file merely names costs nothing.
class FourierPlans {
 public:
  // For the op's rule.
  static void Check(const Rule& rule, int64_t size);

  // An op always asks for the same size.
  template <class T>
  const FourierPlan<T>& For(int64_t size) const;

 private:
  template <class T>
  struct Lazy {
    std::once_flag once;
    std::shared_ptr<const FourierPlan<T>> plan;
  };
  using Both = std::tuple<Lazy<float>, Lazy<double>>;

  std::shared_ptr<Both> both_ = std::make_shared<Both>();
};

}  // namespace lode::internal
