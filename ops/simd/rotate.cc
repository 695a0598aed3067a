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

template <class T>
void RotateRows(const Rotation& rotation, View<const T> x, View<T> out, bool add) {
  const int64_t pairs = rotation.pairs;
  // Interleaved, each column has an angle, and the first of a pair has the opposite one.
  const int64_t angles = rotation.interleaved ? 2 * pairs : pairs;
  const int64_t room = angles + kLanes<T>;
  const Scratch<T> waves(2 * room);
  T* cosines = waves.data();
  T* sines = cosines + room;
  std::fill_n(sines, room, T{0});
  for (int64_t r = 0; r < x.rows; ++r) {
    // Whole turns are dropped in float64, so that a late row is as accurate as an early one.
    const auto angle = [&rotation, position = static_cast<double>(*rotation.positions[r])](
                           int64_t pair) LODE_INLINE_LAMBDA {
      const double turns = position * rotation.rates[pair];
      return static_cast<T>((turns - (turns + 0x1.8p52 - 0x1.8p52)) * 2 * std::numbers::pi);
    };
    if (rotation.interleaved) {
      for (int64_t i = 0; i < pairs; ++i) sines[2 * i] = -(sines[2 * i + 1] = angle(i));
    } else {
      for (int64_t i = 0; i < pairs; ++i) sines[i] = angle(i);
    }
    for (int64_t i = 0; i < angles; i += kLanes<T>) {
      Store(Wave<true>(Load(sines + i)), cosines + i);
      Store(Wave<false>(Load(sines + i)), sines + i);
    }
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
