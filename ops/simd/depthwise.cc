#include "lode/ops/simd/depthwise.h"

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// `kVectors` vectors, from column `c` on, of `kSums` sums from `first` on, held in registers.
template <int kSums, int kVectors, class T, class Count>
HWY_INLINE void SumTile(const Terms<T>& terms, const View<const T>& weights, const Source<T>& start,
                        const View<T>& out, int64_t first, int64_t c, Count n) {
  Vec<T> sums[kSums * kVectors];
#pragma GCC unroll 12
  for (int i = 0; i < kSums * kVectors; ++i) {
    sums[i] = start.data == nullptr
                  ? hn::Zero(Tag<T>())
                  : Load(start.From(first + i / kVectors).data + c + i % kVectors * kLanes<T>, n);
  }
  for (int64_t t = 0; t < weights.rows; ++t) {
    const T* rows[kSums];
    terms.Find(first, t, rows);
#pragma GCC unroll 12
    for (int i = 0; i < kSums * kVectors; ++i) {
      const int64_t at = c + i % kVectors * kLanes<T>;
      sums[i] = hn::MulAdd(Load(weights[t] + at, n), Load(rows[i / kVectors] + at, n), sums[i]);
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < kSums * kVectors; ++i)
    Store(sums[i], out[first + i / kVectors] + c + i % kVectors * kLanes<T>, n);
}

// Takes `kSums` sums at a time from `first` on, and returns the first that is left. The views are
// copies, which no store can change.
template <int kSums, class T>
int64_t SumBands(const Terms<T> terms, const View<const T> weights, const Source<T> start,
                 const View<T> out, int64_t first) {
  for (; first + kSums <= out.rows; first += kSums) {
    int64_t c = 0;
    for (; c + 2 * kLanes<T> <= out.cols; c += 2 * kLanes<T>)
      SumTile<kSums, 2>(terms, weights, start, out, first, c, Whole{});
    for (; c < out.cols; c += kLanes<T>) {
      const auto count = static_cast<int>(HWY_MIN(out.cols - c, kLanes<T>));
      SumTile<kSums, 1>(terms, weights, start, out, first, c, count);
    }
  }
  return first;
}

template <class T>
void SumTerms(const Terms<T>& terms, const View<const T>& weights, const Source<T>& start,
              const View<T>& out) {
  // Six sums of two vectors, and two of weights, fill the 16 registers of AVX2.
  int64_t first = SumBands<6>(terms, weights, start, out, 0);
  first = SumBands<4>(terms, weights, start, out, first);
  SumBands<1>(terms, weights, start, out, first);
}
LODE_FLOAT32(SumTerms);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(SumTerms);

template <class T>
void WeightedSums(const Terms<T>& terms, const View<const T>& weights, const Source<T>& start,
                  const View<T>& out) {
  LODE_DISPATCH(SumTerms, T)(terms, weights, start, out);
}
LODE_INSTANTIATE(WeightedSums);

}  // namespace lode::internal::simd
#endif
