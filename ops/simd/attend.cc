#include "lode/ops/simd/attend.h"

#include <algorithm>

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// Calls `body(logit)`, where `logit(i, count)` gives what the softmax takes of the seen scores `x`.
template <class T, class Body>
HWY_INLINE void WithLogits(const T* x, const T* bias, T scale, const Body& body) {
  const Vec<T> factor = hn::Set(Tag<T>(), scale);
  if (bias == nullptr)
    return body([=](int64_t i, auto n) LODE_INLINE_LAMBDA { return Load(x + i, n) * factor; });
  body([=](int64_t i, auto n)
           LODE_INLINE_LAMBDA { return hn::MulAdd(Load(x + i, n), factor, Load(bias + i, n)); });
}

template <class T>
HWY_INLINE void ZeroUnseen(T* row, int64_t cols, const Sight<T>& sight) {
  const auto zero = [](T* to, int64_t count) LODE_INLINE_LAMBDA {
    ForVectors<T>(count,
                  [to](int64_t i, auto n) HWY_ATTR { Store(hn::Zero(Tag<T>()), to + i, n); });
  };
  zero(row, sight.begin);
  zero(row + sight.end, cols - sight.end);
}

// It has the bits of `Softmax`. Each pass takes a few rows, so that their waits overlap.
template <class T>
void WeighScores(View<T> scores, const Sight<T>* sights, T scale, View<T> norms) {
  using V = Vec<T>;
  constexpr int64_t kInCache = 4096;
  const int64_t together = kInCache / (scores.cols + 1) + 1;
  for (int64_t first = 0; first < scores.rows; first += together) {
    const int64_t last = std::min(first + together, scores.rows);
    for (int64_t r = first; r < last; ++r) {
      WithLogits(scores[r] + sights[r].begin, sights[r].bias, scale, [&](auto logit) HWY_ATTR {
        const T most = Fold<T>(sights[r].count(), -std::numeric_limits<T>::infinity(), logit,
                               [](V a, V b) HWY_ATTR { return hn::Max(a, b); });
        norms[r][0] = std::isfinite(most) ? most : 0;
      });
    }
    for (int64_t r = first; r < last; ++r) {
      T* x = scores[r] + sights[r].begin;
      const V shift = hn::Set(Tag<T>(), norms[r][0]);
      WithLogits(x, sights[r].bias, scale, [&](auto logit) HWY_ATTR {
        norms[r][1] = 1 / SumOver<T>(sights[r].count(), [=](int64_t i, auto n) LODE_INLINE_LAMBDA {
                        const V power = Exp(logit(i, n) - shift);
                        Store(power, x + i, n);
                        return power;
                      });
      });
    }
    for (int64_t r = first; r < last; ++r) {
      T* x = scores[r] + sights[r].begin;
      const V inverse = hn::Set(Tag<T>(), norms[r][1]);
      ForVectors<T>(sights[r].count(),
                    [=](int64_t i, auto n) HWY_ATTR { Store(Load(x + i, n) * inverse, x + i, n); });
      ZeroUnseen(scores[r], scores.cols, sights[r]);
    }
  }
}
LODE_FLOAT32(WeighScores);

template <class T>
void WeighScoresAgain(View<T> scores, const Sight<T>* sights, T scale, View<const T> norms,
                      const T* means, View<T> slopes) {
  for (int64_t r = 0; r < scores.rows; ++r) {
    T* x = scores[r] + sights[r].begin;
    T* dx = slopes[r] + sights[r].begin;
    const Vec<T> shift = hn::Set(Tag<T>(), norms[r][0]);
    const Vec<T> inverse = hn::Set(Tag<T>(), norms[r][1]);
    const Vec<T> mean = hn::Set(Tag<T>(), means[r]);
    WithLogits(x, sights[r].bias, scale, [&](auto logit) HWY_ATTR {
      ForVectors<T>(sights[r].count(), [=](int64_t i, auto n) LODE_INLINE_LAMBDA {
        const Vec<T> weight = Exp(logit(i, n) - shift) * inverse;
        Store(weight, x + i, n);
        Store(weight * (Load(dx + i, n) - mean), dx + i, n);
      });
    });
    ZeroUnseen(scores[r], scores.cols, sights[r]);
    ZeroUnseen(slopes[r], scores.cols, sights[r]);
  }
}
LODE_FLOAT32(WeighScoresAgain);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(WeighScores);
LODE_EXPORT(WeighScoresAgain);

template <class T>
void Weigh(View<T> scores, const Sight<T>* sights, T scale, View<T> norms) {
  LODE_DISPATCH(WeighScores, T)(scores, sights, scale, norms);
}
LODE_INSTANTIATE(Weigh);

template <class T>
void WeighAgain(View<T> scores, const Sight<T>* sights, T scale, View<const T> norms,
                const T* means, View<T> slopes) {
  LODE_DISPATCH(WeighScoresAgain, T)(scores, sights, scale, norms, means, slopes);
}
LODE_INSTANTIATE(WeighAgain);

}  // namespace lode::internal::simd
#endif
