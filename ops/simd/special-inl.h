// The rarer functions on vectors, compiled once for each instruction set. Float64 gets the standard
// library's.
#if defined(LODE_OPS_SIMD_SPECIAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LODE_OPS_SIMD_SPECIAL_INL_H
#undef LODE_OPS_SIMD_SPECIAL_INL_H
#else
#define LODE_OPS_SIMD_SPECIAL_INL_H
#endif

#include <numbers>

#include "lode/ops/simd/gamma.h"
#include "lode/ops/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

template <class V>
inline constexpr bool kIsWide = std::is_same_v<LaneOf<V>, double>;

// Applies a scalar function of two operands to each lane.
template <class V, class Function>
HWY_INLINE V EachLane(V a, V b, const Function& function) {
  LaneOf<V> seconds[kLanes<LaneOf<V>>];
  Store(b, seconds);
  int lane = 0;
  return EachLane(a, [&](double first) { return function(first, seconds[lane++]); });
}

// Applies `function` to vectors of doubles, for results that float32 arithmetic would spoil.
template <class Function>
HWY_INLINE Vec<float> InDoubles(Vec<float> a, Vec<float> b, const Function& function) {
  const Tag<double> wide;
#if HWY_TARGET == HWY_SCALAR
  return hn::DemoteTo(Tag<float>(), function(hn::PromoteTo(wide, a), hn::PromoteTo(wide, b)));
#else
  const hn::Half<Tag<float>> half;
  const auto low = function(hn::PromoteTo(wide, hn::LowerHalf(half, a)),
                            hn::PromoteTo(wide, hn::LowerHalf(half, b)));
  const auto high = function(hn::PromoteTo(wide, hn::UpperHalf(half, a)),
                             hn::PromoteTo(wide, hn::UpperHalf(half, b)));
  return hn::Combine(Tag<float>(), hn::DemoteTo(half, high), hn::DemoteTo(half, low));
#endif
}

// ln x to 1e-12, for a positive finite x = 2^n m. ln m is 2 atanh((m - 1) / (m + 1)).
HWY_INLINE Vec<double> FineLog(Vec<double> x) {
  using V = Vec<double>;
  const Tag<uint64_t> words;
  // The exponent's field of x times the root of 2, which 2^52 then holds in its last places.
  const auto bits = hn::BitCast(words, x);
  const auto field = hn::ShiftRight<52>(bits + hn::Set(words, 0x00095F619980C433));
  const V m = hn::BitCast(Tag<double>(), bits - hn::ShiftLeft<52>(field - hn::Set(words, 1023)));
  const V power =
      hn::Or(hn::BitCast(Tag<double>(), field), Splat<V>(0x1p52)) - Splat<V>(0x1p52 + 1023);
  const V s = (m - Splat<V>(1)) / (m + Splat<V>(1));
  const V series = Polynomial(s * s, 2.0 / 13, 2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2.0);
  return hn::MulAdd(power, Splat<V>(std::numbers::ln2), s * series);
}

// e^x to 3e-10, for an x within ±700.
HWY_INLINE Vec<double> FineExp(Vec<double> x) {
  using V = Vec<double>;
  const V magic = Splat<V>(0x1.8p52 + 1023);
  const V shifted = hn::MulAdd(x, Splat<V>(std::numbers::log2e), magic);
  const V r = hn::NegMulAdd(shifted - magic, Splat<V>(std::numbers::ln2), x);
  const V power =
      hn::BitCast(Tag<double>(), hn::ShiftLeft<52>(hn::BitCast(Tag<uint64_t>(), shifted)));
  return power * Polynomial(r, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6,
                            0.5, 1.0, 1.0);
}

template <class V>
HWY_INLINE auto HasSignBit(V x) {  // True for -0 too.
  return hn::CopySignToAbs(Splat<V>(1), x) < Splat<V>(0);
}

// A result that float32 can hold exactly, such as 3^5, comes out exactly.
template <class V>
HWY_INLINE V Pow(V a, V b) {
  if constexpr (kIsWide<V>) {
    return EachLane(a, b, [](double base, double exponent) { return std::pow(base, exponent); });
  } else {
    const V size = hn::Abs(a);
    V y = InDoubles(size, b, [](Vec<double> base, Vec<double> exponent) HWY_ATTR {
      const Vec<double> most = Splat<Vec<double>>(100);  // Beyond float32, either way.
      return FineExp(hn::Min(hn::Max(FineLog(base) * exponent, hn::Neg(most)), most));
    });
    const V zero = Splat<V>(0);
    const V one = Splat<V>(1);
    const V infinity = Splat<V>(kInfinity);
    const auto too_large = hn::Or(y == Splat<V>(std::numeric_limits<float>::max()), y == infinity);
    y = hn::IfThenElse(too_large, infinity, y);
    y = hn::IfThenElse(hn::Or(size == zero, size == infinity),
                       hn::IfThenElseZero(hn::Xor(size == zero, b > zero), infinity), y);
    y = hn::IfThenElse(size == one, one, y);
    const V half = b * Splat<V>(0.5);
    const auto whole = hn::Floor(b) == b;
    y = hn::IfThenElse(hn::AndNot(hn::Floor(half) == half, whole), hn::CopySignToAbs(y, a), y);
    const auto complex = hn::AndNot(whole, hn::And(a < zero, size < infinity));
    y = hn::IfThenElse(hn::Or(complex, hn::Or(hn::IsNaN(a), hn::IsNaN(b))), Splat<V>(kNaN), y);
    return hn::IfThenElse(hn::Or(b == zero, a == one), one, y);
  }
}

// The sine or the cosine.
template <bool kCosine, class V>
HWY_INLINE V Wave(V x) {
  const auto exactly = [](double lane) { return kCosine ? std::cos(lane) : std::sin(lane); };
  if constexpr (kIsWide<V> || !HWY_NATIVE_FMA) {
    return EachLane(x, exactly);
  } else {
    // |x| = n π + r, where n is whole for the sine and half-way for the cosine, and π is in three
    // parts. The first product is exact only within an FMA.
    const V magic = Splat<V>(0x1.8p23);
    const V size = hn::Abs(x);
    const V turns = Splat<V>(std::numbers::inv_pi);
    const V shifted =
        kCosine ? hn::MulAdd(size, turns, Splat<V>(0.5)) + magic : hn::MulAdd(size, turns, magic);
    const V n = kCosine ? shifted - magic - Splat<V>(0.5) : shifted - magic;
    V r = hn::MulAdd(n, Splat<V>(-0x1.921fb6p1), size);
    r = hn::MulAdd(n, Splat<V>(0x1.777a5cp-24), r);
    r = hn::MulAdd(n, Splat<V>(0x1.ee59dap-49), r);
    // A minimax fit within 1e-8, so rounded that it reaches 1 and does not pass it.
    const V s = r * r;
    const V sine = hn::MulAdd(
        r * s, Polynomial(s, 0x1.5c84fp-19, -0x1.9f5a7p-13, 0x1.110e5ap-7, -0x1.555548p-3), r);
    const V flip =
        hn::BitCast(Tag<float>(), hn::ShiftLeft<31>(hn::BitCast(Tag<uint32_t>(), shifted)));
    const V y =
        hn::Xor(sine, kCosine ? flip : hn::Xor(flip, hn::And(x, hn::SignBit(Tag<float>()))));
    const auto far = size > Splat<V>(0x1p18);
    if (HWY_LIKELY(hn::AllFalse(Tag<float>(), far))) return y;
    return hn::IfThenElse(far, EachLane(x, exactly), y);
  }
}

template <class V>
HWY_INLINE V Atan2(V y, V x) {
  if constexpr (kIsWide<V>) {
    return EachLane(y, x, [](double up, double along) { return std::atan2(up, along); });
  } else {
    const auto steep = hn::Abs(y) > hn::Abs(x);
    const V less = hn::Abs(hn::IfThenElse(steep, x, y));
    const V more = hn::Abs(hn::IfThenElse(steep, y, x));
    // Equal ones may be two zeros or two infinities.
    const V t =
        hn::IfThenElse(less == more, hn::Min(more * Splat<V>(0x1p127), Splat<V>(1)), less / more);
    // A minimax fit on [0, 1], within 3e-9.
    const V s = t * t;
    const V series =
        Polynomial(s, -0.00188267792, 0.011320047, -0.0319483875, 0.0587490839, -0.0845095848,
                   0.109689819, -0.142675815, 0.199988784, -0.333333108);
    V angle = hn::MulAdd(t * s, series, t);
    angle = hn::IfThenElse(steep, Splat<V>(std::numbers::pi / 2) - angle, angle);
    angle = hn::IfThenElse(HasSignBit(x), Splat<V>(std::numbers::pi) - angle, angle);
    return hn::CopySign(angle, y);
  }
}

template <class V>
HWY_INLINE V Log1p(V x) {
  if constexpr (kIsWide<V>) {
    return EachLane(x, [](double lane) { return std::log1p(lane); });
  } else {
    // Corrected for the rounding of 1 + x.
    const V sum = Splat<V>(1) + x;
    const V lost = (x - (sum - Splat<V>(1))) / sum;
    return Log(sum) + hn::IfThenElseZero(hn::IsFinite(lost), lost);
  }
}

template <class V>
HWY_INLINE V Expm1(V x) {
  if constexpr (kIsWide<V>) {
    return EachLane(x, [](double lane) { return std::expm1(lane); });
  } else {
    const ExpParts e = SplitExp(x);
    const V half = hn::MulAdd(e.half_power, e.rest, e.half_power - Splat<V>(0.5));
    const V y = hn::IfThenElse(x < Splat<V>(-20), Splat<V>(-1), half + half);
    return hn::IfThenElse(x > Splat<V>(88.8), Splat<V>(kInfinity), y);
  }
}

template <class V>
HWY_INLINE V Erf(V x) {
  if constexpr (kIsWide<V>) {
    return EachLane(x, [](double lane) { return std::erf(lane); });
  } else {
    // Minimax fits, within 4e-8: of erf(x) / x - 1 up to 1, and of ln erfc(x) from there to 4.
    const V size = hn::Abs(x);
    const V near = Polynomial(x * x, -0.000566014706, 0.00492478747, -0.0267177056, 0.112804115,
                              -0.376123557, 0.128379129);
    const ExpParts e =
        SplitExp(Polynomial(hn::Min(size, Splat<V>(4)), 0.000133160921, -0.00240180644,
                            0.0195786668, -0.0982639406, -0.643826667, -1.12362228, -0.0012026954));
    const V far =
        hn::NegMulAdd(hn::MulAdd(e.rest, Splat<V>(2), Splat<V>(2)), e.half_power, Splat<V>(1));
    return hn::IfThenElse(size > Splat<V>(1), hn::CopySignToAbs(far, x), hn::MulAdd(near, x, x));
  }
}

// Stirling's series is accurate from here on, and smaller arguments are moved up by as much.
inline constexpr int kGammaShift = 7;

template <class V>
HWY_INLINE V LogGamma(V x) {
  if constexpr (kIsWide<V>) {
    return EachLane(x, LogGammaOf);
  } else {
    using W = Vec<double>;
    // Below 0, by the reflection: Γ(x) Γ(1 - x) = π / sin πx.
    V sine = Splat<V>(1);
    if (!hn::AllFalse(Tag<float>(), x < Splat<V>(0)))
      sine = hn::Abs(Wave<false>((x - hn::Round(x)) * Splat<V>(std::numbers::pi)));
    const V y = InDoubles(x, sine, [](W given, W reflected) HWY_ATTR {
      const auto below = given < Splat<W>(0);
      const W from = hn::IfThenElse(below, Splat<W>(1) - given, given);
      W z = from;
      W product = hn::IfThenElse(below, Splat<W>(std::numbers::pi) / reflected, Splat<W>(1));
#pragma GCC unroll 8
      for (int i = 0; i < kGammaShift; ++i, z = z + Splat<W>(1)) product = product * z;
      const W inverse = Splat<W>(1) / z;
      const W series =
          Polynomial(inverse * inverse, 1.0 / 1188, -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12);
      const W rest = hn::MulAdd(series, inverse, Splat<W>(0.91893853320467274)) - z;
      const W value = hn::MulAdd(z - Splat<W>(0.5), FineLog(z), rest) - FineLog(product);
      return hn::IfThenElse(below, hn::Neg(value), value);
    });
    const auto pole = hn::And(x <= Splat<V>(0), x == hn::Floor(x));
    const auto root = hn::Or(x == Splat<V>(1), x == Splat<V>(2));
    return hn::IfThenElse(hn::Or(pole, x > Splat<V>(4.085e36)), Splat<V>(kInfinity),
                          hn::IfThenZeroElse(root, y));
  }
}

// The derivative of that.
template <class V>
HWY_INLINE V Digamma(V x) {
  const auto exactly = [](double lane) { return PolygammaOf(0, lane); };
  if constexpr (kIsWide<V>) {
    return EachLane(x, exactly);
  } else {
    using W = Vec<double>;
    const V y = InDoubles(x, x, [](W z, W /*again*/) HWY_ATTR {
      // The sum of 1 / z over the arguments that are passed is the product's slope over itself.
      W product = Splat<W>(1);
      W slope = Splat<W>(0);
#pragma GCC unroll 8
      for (int i = 0; i < kGammaShift; ++i, z = z + Splat<W>(1)) {
        slope = hn::MulAdd(slope, z, product);
        product = product * z;
      }
      const W inverse = Splat<W>(1) / z;
      const W square = inverse * inverse;
      const W series = Polynomial(square, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12);
      return FineLog(z) - hn::MulAdd(series, square, Splat<W>(0.5) * inverse) - slope / product;
    });
    const auto usual = hn::And(x > Splat<V>(0), x < Splat<V>(kInfinity));
    if (HWY_LIKELY(hn::AllTrue(Tag<float>(), usual))) return y;
    return EachLane(x, y, [&](double lane, double known) {
      return lane > 0 && lane < kInfinity ? known : exactly(lane);
    });
  }
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
