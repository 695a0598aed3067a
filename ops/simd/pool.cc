#include "lode/ops/simd/pool.h"

#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// For one vector of one window, `value(tap, row)` of the winners, or else `none`.
template <class T, class Count, class Value>
HWY_INLINE Vec<T> OfWinners(const View<const int64_t>& taps, int64_t window, const View<const T>& x,
                            int64_t col, Count n, const Value& value, T none) {
  int64_t tap = 0;
  while (tap < taps.rows && taps[tap][window] < 0) ++tap;
  if (tap == taps.rows) return hn::Set(Tag<T>(), none);
  Vec<T> best = Load(x[taps[tap][window]] + col, n);
  Vec<T> chosen = value(tap, taps[tap][window]);
  for (++tap; tap < taps.rows; ++tap) {
    const int64_t row = taps[tap][window];
    if (row < 0) continue;
    const Vec<T> own = Load(x[row] + col, n);
    const auto wins = hn::AndNot(own <= best, hn::Eq(best, best));
    best = hn::IfThenElse(wins, own, best);
    chosen = hn::IfThenElse(wins, value(tap, row), chosen);
  }
  return chosen;
}

// The views are copies, which no store can change.
template <class T>
void TakeEachWinner(const View<const int64_t> taps, const View<const T> x,
                    const View<const T> values, T none, const View<T> out) {
  for (int64_t window = 0; window < out.rows; ++window) {
    ForVectors<T>(x.cols, [&](int64_t col, auto n) LODE_INLINE_LAMBDA {
      const auto value = [&](int64_t /*tap*/, int64_t row)
                             LODE_INLINE_LAMBDA { return Load(values[row] + col, n); };
      Store(OfWinners(taps, window, x, col, n, value, none), out[window] + col, n);
    });
  }
}
LODE_FLOAT32(TakeEachWinner);

template <class T>
void GiveEachWinner(const View<const int64_t> taps, const View<const T> x, const View<const T> dy,
                    const View<T> dx, int64_t top) {
  const auto number = [](int64_t tap, int64_t /*row*/)
                          LODE_INLINE_LAMBDA { return hn::Set(Tag<T>(), static_cast<T>(tap)); };
  for (int64_t window = 0; window < dy.rows; ++window) {
    ForVectors<T>(x.cols, [&](int64_t col, auto n) LODE_INLINE_LAMBDA {
      const Vec<T> winners = OfWinners(taps, window, x, col, n, number, T{-1});
      const Vec<T> slope = Load(dy[window] + col, n);
      for (int64_t tap = 0; tap < taps.rows; ++tap) {
        const int64_t row = taps[tap][window] - top;
        if (row < 0 || row >= dx.rows) continue;
        Put(hn::IfThenElseZero(winners == number(tap, row), slope), dx[row] + col, n, true);
      }
    });
  }
}
LODE_FLOAT32(GiveEachWinner);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(TakeEachWinner);
LODE_EXPORT(GiveEachWinner);

template <class T>
void TakeWinners(const View<const int64_t>& taps, const View<const T>& x,
                 const View<const T>& values, T none, const View<T>& out) {
  LODE_DISPATCH(TakeEachWinner, T)(taps, x, values, none, out);
}
LODE_INSTANTIATE(TakeWinners);

template <class T>
void GiveToWinners(const View<const int64_t>& taps, const View<const T>& x, const View<const T>& dy,
                   const View<T>& dx, int64_t top) {
  LODE_DISPATCH(GiveEachWinner, T)(taps, x, dy, dx, top);
}
LODE_INSTANTIATE(GiveToWinners);

}  // namespace lode::internal::simd
#endif
