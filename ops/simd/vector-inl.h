// Loops and arithmetic on vectors, compiled once for each instruction set.
//
// Every function here does the same operations on an element whatever the vector width and wherever
// the element lies, so all targets that have FMA give the same bits.
#if defined(LODE_OPS_SIMD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LODE_OPS_SIMD_VECTOR_INL_H
#undef LODE_OPS_SIMD_VECTOR_INL_H
#else
#define LODE_OPS_SIMD_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(Tag<T>()));
template <class V>
using LaneOf = hn::TFromD<hn::DFromV<V>>;

// A vector of the type `V` with `value` in every lane.
template <class V>
HWY_INLINE V Splat(double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<LaneOf<V>>(value));
}

// A count of lanes is either `Whole` or, at the end of a row, an int.
struct Whole {};

template <class T>
HWY_INLINE Vec<T> Load(const T* from, Whole /*count*/ = {}) {
  return hn::LoadU(Tag<T>(), from);
}
template <class T>
HWY_INLINE void Store(Vec<T> v, T* to, Whole /*count*/ = {}) {
  hn::StoreU(v, Tag<T>(), to);
}

// The other lanes are zero.
template <class T>
HWY_INLINE Vec<T> Load(const T* from, int count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(Tag<T>(), count), Tag<T>(), from);
#else
  T lanes[kLanes<T>] = {};
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < count) lanes[i] = from[i];
  }
  return Load(lanes);
#endif
}
template <class T>
HWY_INLINE void Store(Vec<T> v, T* to, int count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  hn::BlendedStore(v, hn::FirstN(Tag<T>(), count), Tag<T>(), to);
#else
  T lanes[kLanes<T>];
  Store(v, lanes);
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < count) to[i] = lanes[i];
  }
#endif
}

// The lanes of a vector that is read again at once. A masked store would make that wait, so a whole
// vector and half of one, the likeliest ends of a row, have loads and stores of their own.
struct Rest {
  int lanes;
};

template <class T>
HWY_INLINE Vec<T> Load(const T* from, Rest rest) {
  if (HWY_LIKELY(rest.lanes >= kLanes<T>)) return Load(from);
#if HWY_TARGET != HWY_SCALAR
  if (rest.lanes == kLanes<T> / 2)
    return hn::ZeroExtendVector(Tag<T>(), hn::LoadU(hn::Half<Tag<T>>(), from));
#endif
  return Load(from, rest.lanes);
}

template <class T>
HWY_INLINE void Store(Vec<T> v, T* to, Rest rest) {
  if (HWY_LIKELY(rest.lanes >= kLanes<T>)) return Store(v, to);
#if HWY_TARGET != HWY_SCALAR
  const hn::Half<Tag<T>> half;
  if (rest.lanes == kLanes<T> / 2) return hn::StoreU(hn::LowerHalf(half, v), half, to);
#endif
  Store(v, to, rest.lanes);
}

// Stores `v`, or adds it to what is there.
template <class T, class Count>
HWY_INLINE void Put(Vec<T> v, T* to, Count count, bool add) {
  Store(add ? Load(to, count) + v : v, to, count);
}

// Calls `body(i, count)` for each vector of [0, n). Mark a lambda with HWY_ATTR.
template <class T, class Body>
HWY_INLINE void ForVectors(int64_t n, const Body& body) {
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes<T> <= n; i += kLanes<T>) body(i, Whole{});
  if (i < n) body(i, static_cast<int>(n - i));
}

// The lanes of a fold, whatever the vector width.
inline constexpr int kFoldLanes = 16;

// Folds `term(row, i, count)` over [0, n) with `combine`, starting from `identity`, for each of
// `kRows` rows, whose chains then overlap. Element i goes to lane i mod 16, and the lanes are then
// combined as a tree.
template <int kRows, class T, class Term, class Combine>
HWY_INLINE void FoldRows(int64_t n, T identity, const Term& term, const Combine& combine, T* out) {
  constexpr int kVectors = kFoldLanes / kLanes<T>;
  Vec<T> all[kRows * kVectors];
#pragma GCC unroll 16
  for (Vec<T>& sum : all) sum = hn::Set(Tag<T>(), identity);
  int64_t i = 0;
  for (; i + kFoldLanes <= n; i += kFoldLanes) {
#pragma GCC unroll 16
    for (int j = 0; j < kRows * kVectors; ++j)
      all[j] = combine(all[j], term(j / kVectors, i + j % kVectors * kLanes<T>, Whole{}));
  }
#pragma GCC unroll 4
  for (int row = 0; row < kRows; ++row) {
    Vec<T>* sums = all + row * kVectors;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const int64_t at = i + v * kLanes<T>;
      if (at >= n) break;
      const int count = static_cast<int>(HWY_MIN(n - at, kLanes<T>));
      sums[v] = hn::IfThenElse(hn::FirstN(Tag<T>(), count), combine(sums[v], term(row, at, count)),
                               sums[v]);
    }
    for (int half = kVectors / 2; half > 0; half /= 2) {
      for (int v = 0; v < half; ++v) sums[v] = combine(sums[v], sums[v + half]);
    }
    Vec<T> total = sums[0];
#pragma GCC unroll 4
    for (int half = kLanes<T> / 2; half > 0; half /= 2) {
      const hn::RebindToSigned<Tag<T>> ints;
      const auto others = hn::Xor(hn::Iota(ints, 0), hn::Set(ints, half));
      total = combine(total, hn::TableLookupLanes(total, hn::IndicesFromVec(Tag<T>(), others)));
    }
    out[row] = hn::GetLane(total);
  }
}

// The same for one row, and `term(i, count)`.
template <class T, class Term, class Combine>
HWY_INLINE T Fold(int64_t n, T identity, const Term& term, const Combine& combine) {
  const auto of_row = [&](int /*row*/, int64_t i, auto count)
                          __attribute__((always_inline)) HWY_ATTR { return term(i, count); };
  T result;
  FoldRows<1>(n, identity, of_row, combine, &result);
  return result;
}

// The sum of `term(i, count)` over [0, n).
template <class T, class Term>
HWY_INLINE T SumOver(int64_t n, const Term& term) {
  return Fold<T>(n, 0, term, [](Vec<T> a, Vec<T> b) HWY_ATTR { return a + b; });
}

// Applies a scalar function to each lane: how float64 gets its transcendentals.
template <class V, class Function>
HWY_INLINE V EachLane(V x, const Function& function) {
  LaneOf<V> lanes[kLanes<LaneOf<V>>];
  Store(x, lanes);
  for (LaneOf<V>& lane : lanes) lane = function(lane);
  return Load(lanes);
}

// The coefficients go from the highest power down.
template <class V, class... Lower>
HWY_INLINE V Polynomial(V x, double highest, Lower... lower) {
  V sum = Splat<V>(highest);
  ((sum = hn::MulAdd(sum, x, Splat<V>(lower))), ...);
  return sum;
}

// e^x = 2^n (1 + `rest`), where `half_power` is 2^(n-1), which stays finite when e^x does.
struct ExpParts {
  Vec<float> half_power;
  Vec<float> rest;
};

// For x in [-86.9, 88.8].
HWY_INLINE ExpParts SplitExp(Vec<float> x) {
  using V = Vec<float>;
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
  const V magic = Splat<V>(0x1.8p23 + 126);
  const V shifted = hn::MulAdd(x, Splat<V>(1.4426950408889634), magic);
  const V n = shifted - magic;
  // x - n ln 2, with ln 2 in two parts so that the first product is exact.
  const V r =
      hn::MulAdd(n, Splat<V>(2.1219444005469057e-4), hn::MulAdd(n, Splat<V>(-0.693359375), x));
  // Taylor's series to r^7, which is within 6e-9 for |r| <= ln(2) / 2.
  V p = hn::MulAdd(r, Splat<V>(1.0 / 5040), Splat<V>(1.0 / 720));
  p = hn::MulAdd(p, r, Splat<V>(1.0 / 120));
  p = hn::MulAdd(p, r, Splat<V>(1.0 / 24));
  p = hn::MulAdd(p, r, Splat<V>(1.0 / 6));
  p = hn::MulAdd(p, r, Splat<V>(0.5));
  const auto bits = hn::ShiftLeft<23>(hn::BitCast(Tag<uint32_t>(), shifted));
  return {hn::BitCast(Tag<float>(), bits), hn::MulAdd(p, r * r, r)};
}

template <class V>
HWY_INLINE V Exp(V x) {
  if constexpr (std::is_same_v<LaneOf<V>, double>) {
    return EachLane(x, [](double lane) { return std::exp(lane); });
  } else {
    const ExpParts e = SplitExp(x);
    const V y = hn::MulAdd(e.rest, Splat<V>(2), Splat<V>(2)) * e.half_power;
    const V infinity = Splat<V>(std::numeric_limits<double>::infinity());
    return hn::IfThenElse(x > Splat<V>(88.8), infinity, hn::IfThenZeroElse(x < Splat<V>(-86.9), y));
  }
}

template <class V>
HWY_INLINE V Sigmoid(V x) {
  return Splat<V>(1) / (Splat<V>(1) + Exp(hn::Neg(x)));
}

template <class V>
HWY_INLINE V Tanh(V x) {
  if constexpr (std::is_same_v<LaneOf<V>, double>) {
    return EachLane(x, [](double lane) { return std::tanh(lane); });
  } else {
    // m / (m + 1) with m = (e^2|x| - 1) / 2, which keeps its precision near 0.
    const V size = hn::Abs(x);
    const ExpParts e = SplitExp(size + size);
    const V m = hn::MulAdd(e.half_power, e.rest, e.half_power - Splat<V>(0.5));
    const V y = hn::IfThenElse(size > Splat<V>(10), Splat<V>(1), m / (m + Splat<V>(1)));
    return hn::CopySignToAbs(y, x);
  }
}

template <class V>
HWY_INLINE V Log(V x) {
  if constexpr (std::is_same_v<LaneOf<V>, double>) {
    return EachLane(x, [](double lane) { return std::log(lane); });
  } else {
    // x = 2^n (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
    const Tag<int32_t> ints;
    const auto bits = hn::BitCast(ints, x);
    const auto power = hn::ShiftRight<23>(bits - hn::Set(ints, 0x3F3504F3));
    const V m = hn::BitCast(Tag<float>(), bits - hn::ShiftLeft<23>(power));
    const V f = m - Splat<V>(1);
    // A minimax fit of (ln(1 + f) - f) / f^2, within 6e-9.
    const V p = Polynomial(f, -0.0763458142, 0.127617229, -0.131602203, 0.142017415, -0.166233521,
                           0.200012274, -0.250008212, 0.333333317, -0.5);
    const V y = hn::MulAdd(hn::ConvertTo(Tag<float>(), power), Splat<V>(0.6931471805599453),
                           hn::MulAdd(p * f, f, f));
    const V infinity = Splat<V>(std::numeric_limits<double>::infinity());
    const V outside = hn::IfThenElse(x == Splat<V>(0), hn::Neg(infinity),
                                     Splat<V>(std::numeric_limits<double>::quiet_NaN()));
    return hn::IfThenElse(x > Splat<V>(0), hn::IfThenElse(x == infinity, x, y), outside);
  }
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
