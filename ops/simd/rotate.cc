#include "lode/ops/simd/rotate.h"

#include "lode/framework/memory.h"
#include "lode/ops/simd/each_target.h"
#include "lode/ops/simd/special-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// Each element's neighbour in its pair.
template <class T, class Count>
HWY_INLINE Vec<T> Neighbours(const T* x, int64_t i, Count n) {
  if constexpr (kLanes<T> == 1) {
    return Load(x + (i ^ 1), n);
  } else {
    return hn::Reverse2(Tag<T>(), Load(x + i, n));
  }
}

// The cosines and sines for the rows [begin, end), one after another.
template <class T>
HWY_INLINE void FindWaves(const Rotation& rotation, int64_t begin, int64_t end, T* cosines,
                          T* sines) {
  const int64_t pairs = rotation.pairs;
  T* next = sines;
  for (int64_t r = begin; r < end; ++r) {
    // Whole turns are dropped in float64, so that a late row is as accurate as an early one.
    const auto angle = [&rotation, position = static_cast<double>(*rotation.positions[r])](
                           int64_t pair) LODE_INLINE_LAMBDA {
      const double turns = position * rotation.rates[pair];
      return static_cast<T>((turns - (turns + 0x1.8p52 - 0x1.8p52)) * 2 * std::numbers::pi);
    };
    if (rotation.interleaved) {
      for (int64_t i = 0; i < pairs; ++i) next[2 * i] = -(next[2 * i + 1] = angle(i));
    } else {
      for (int64_t i = 0; i < pairs; ++i) next[i] = angle(i);
    }
    next += rotation.interleaved ? 2 * pairs : pairs;
  }
  for (int64_t i = 0; i < next - sines; i += kLanes<T>) {
    Store(Wave<true>(Load(sines + i)), cosines + i);
    Store(Wave<false>(Load(sines + i)), sines + i);
  }
}

template <class T>
void RotateRows(const Rotation& rotation, View<const T> x, View<T> out, bool add) {
  const int64_t pairs = rotation.pairs;
  // Interleaved, each column has an angle, and the first of a pair has the opposite one.
  const int64_t angles = rotation.interleaved ? 2 * pairs : pairs;
  // Those of several short rows fill a vector.
  const int64_t together = std::min(x.rows, 64 / angles + 1);
  const int64_t room = together * angles + kLanes<T>;
  const Scratch<T> waves(2 * room);
  std::fill_n(waves.data(), 2 * room, T{0});
  for (int64_t r = 0, place = together; r < x.rows; ++r, ++place) {
    if (place == together) {
      place = 0;
      FindWaves(rotation, r, std::min(r + together, x.rows), waves.data(), &waves[room]);
    }
    const T* cosines = &waves[place * angles];
    const T* sines = cosines + room;
    for (int64_t head = 0; head < x.cols; head += 2 * pairs) {
      ForVectors<T>(
          angles, [&, from = x[r] + head, to = out[r] + head](int64_t i, auto n) HWY_ATTR {
            const Vec<T> cosine = Load(cosines + i);
            const Vec<T> sine = Load(sines + i);
            const Vec<T> own = Load(from + i, n);
            if (rotation.interleaved)
              return Put(hn::MulAdd(Neighbours(from, i, n), sine, own * cosine), to + i, n, add);
            const Vec<T> other = Load(from + pairs + i, n);
            Put(hn::NegMulAdd(other, sine, own * cosine), to + i, n, add);
            Put(hn::MulAdd(own, sine, other * cosine), to + pairs + i, n, add);
          });
    }
  }
}
LODE_FLOAT32(RotateRows);

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lode::internal::simd {

LODE_EXPORT(RotateRows);

template <class T>
void Rotate(const Rotation& rotation, View<const T> x, View<T> out, bool add) {
  LODE_DISPATCH(RotateRows, T)(rotation, x, out, add);
}
LODE_INSTANTIATE(Rotate);

}  // namespace lode::internal::simd
#endif
