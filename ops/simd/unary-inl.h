// The formulas of `Unary`, compiled once for each instruction set.
#if defined(LODE_OPS_SIMD_UNARY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LODE_OPS_SIMD_UNARY_INL_H
#undef LODE_OPS_SIMD_UNARY_INL_H
#else
#define LODE_OPS_SIMD_UNARY_INL_H
#endif

#include <numbers>

#include "lode/ops/simd/special-inl.h"
#include "lode/ops/simd/unary.h"

HWY_BEFORE_NAMESPACE();
namespace lode::internal::simd::HWY_NAMESPACE {

// Each function has `Value(x)` and `Chain(known, dy)`, which is dy f'(x).
template <class V>
struct TanhFunction {
  static HWY_INLINE V Value(V x) { return Tanh(x); }
  static HWY_INLINE V Chain(V y, V dy) { return dy * hn::NegMulAdd(y, y, Splat<V>(1)); }
};

template <class V>
struct SigmoidFunction {
  static HWY_INLINE V Value(V x) { return Sigmoid(x); }
  static HWY_INLINE V Chain(V y, V dy) { return dy * y * (Splat<V>(1) - y); }
};

template <class V>
struct ReluFunction {
  static HWY_INLINE V Value(V x) { return hn::IfThenZeroElse(x <= Splat<V>(0), x); }
  static HWY_INLINE V Chain(V y, V dy) { return hn::IfThenZeroElse(y <= Splat<V>(0), dy); }
};

template <class V>
struct LeakyReluFunction {
  HWY_INLINE V Value(V x) const { return Chain(x, x); }
  HWY_INLINE V Chain(V x, V dy) const {
    return hn::IfThenElse(x > Splat<V>(0), dy, dy * Splat<V>(slope));
  }
  double slope;
};

// The probability that a standard normal variable is below x.
template <class V>
HWY_INLINE V NormalCdf(V x) {
  if constexpr (std::is_same_v<LaneOf<V>, double>) {
    return EachLane(x, [](double lane) { return std::erfc(-lane / std::numbers::sqrt2) / 2; });
  } else {
    // erfc(z) = t e^(p(t) - z^2) with t = 1 / (1 + z / 2). p is a least-squares fit at Chebyshev
    // nodes of t in [0.14, 1]; below that the result underflows.
    const V t =
        Splat<V>(1) / hn::MulAdd(hn::Abs(x), Splat<V>(std::numbers::sqrt2 / 4), Splat<V>(1));
    V p = Splat<V>(0.159103132);
#pragma GCC unroll 9
    for (const double c : {-0.7574169, 1.33533446, -0.931416468, 0.111748439, -0.0992081624,
                           0.0681579002, 0.379770632, 0.999412255, -1.26548523}) {
      p = hn::MulAdd(p, t, Splat<V>(c));
    }
    const V exponent = hn::MulAdd(Splat<V>(-0.5) * x, x, p);
    const ExpParts e = SplitExp(exponent);
    const V scale = t * e.half_power;
    const V tail = hn::IfThenZeroElse(exponent < Splat<V>(-86.9), hn::MulAdd(scale, e.rest, scale));
    return hn::IfThenElse(x < Splat<V>(0), tail, Splat<V>(1) - tail);
  }
}

template <class V>
struct GeluFunction {
  static HWY_INLINE V Value(V x) { return x * NormalCdf(x); }
  static HWY_INLINE V Chain(V x, V dy) {
    const V peak = Splat<V>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    return dy * hn::MulAdd(x, peak * Exp(Splat<V>(-0.5) * x * x), NormalCdf(x));
  }
};

// x sigmoid(a x + b x^3): SiLU, or GELU's approximation, since (1 + tanh u) / 2 = sigmoid(2 u).
template <class V>
struct GatedFunction {
  HWY_INLINE V Gate(V x) const {
    return Sigmoid(b == 0 ? x : x * hn::MulAdd(Splat<V>(b) * x, x, Splat<V>(a)));
  }
  HWY_INLINE V Value(V x) const { return x * Gate(x); }
  HWY_INLINE V Chain(V x, V dy) const {
    const V gate = Gate(x);
    const V inner = hn::MulAdd(Splat<V>(3 * b) * x, x, Splat<V>(a));
    const V bump = gate * (Splat<V>(1) - gate);
    // Where the gate is saturated, `inner` may have overflowed.
    return dy * hn::IfThenElse(bump == Splat<V>(0), gate, hn::MulAdd(x * bump, inner, gate));
  }
  double a;
  double b;
};

template <class V>
struct SoftplusFunction {
  static HWY_INLINE V Value(V x) {
    // ln(1 + u), corrected for the rounding of 1 + u.
    const V u = Exp(hn::Neg(hn::Abs(x)));
    const V sum = Splat<V>(1) + u;
    return ReluFunction<V>::Value(x) + (Log(sum) + (u - (sum - Splat<V>(1))) / sum);
  }
  static HWY_INLINE V Chain(V x, V dy) { return dy * Sigmoid(x); }
};

template <class V>
struct LogSigmoidFunction {
  static HWY_INLINE V Value(V x) { return hn::Neg(SoftplusFunction<V>::Value(hn::Neg(x))); }
  static HWY_INLINE V Chain(V x, V dy) { return dy * Sigmoid(hn::Neg(x)); }
};

template <class V>
struct ExpFunction {
  static HWY_INLINE V Value(V x) { return Exp(x); }
  static HWY_INLINE V Chain(V y, V dy) { return dy * y; }
};

template <class V>
struct LogFunction {
  static HWY_INLINE V Value(V x) { return Log(x); }
  static HWY_INLINE V Chain(V x, V dy) { return dy / x; }
};

template <class V>
struct SqrtFunction {
  static HWY_INLINE V Value(V x) { return hn::Sqrt(x); }
  static HWY_INLINE V Chain(V y, V dy) { return dy / (y + y); }
};

template <class V>
struct AbsFunction {
  static HWY_INLINE V Value(V x) { return hn::Abs(x); }
  static HWY_INLINE V Chain(V x, V dy) {
    return hn::IfThenZeroElse(x == Splat<V>(0), hn::IfThenElse(x < Splat<V>(0), hn::Neg(dy), dy));
  }
};

template <class V, bool kCosine>
struct WaveFunction {
  static HWY_INLINE V Value(V x) { return Wave<kCosine>(x); }
  static HWY_INLINE V Chain(V x, V dy) {
    return (kCosine ? hn::Neg(dy) : dy) * WaveFunction<V, !kCosine>::Value(x);
  }
};

template <class V>
struct HuberFunction {
  HWY_INLINE V Slope(V x) const {
    const V limit = Splat<V>(delta);
    return hn::IfThenElse(hn::Abs(x) > limit, hn::CopySignToAbs(limit, x), x);
  }
  HWY_INLINE V Value(V x) const { return Slope(x) * hn::MulAdd(Splat<V>(-0.5), Slope(x), x); }
  HWY_INLINE V Chain(V x, V dy) const { return dy * Slope(x); }
  double delta;
};

template <class V>
struct EluFunction {
  HWY_INLINE V Value(V x) const {
    return hn::IfThenElse(x > Splat<V>(0), x, Splat<V>(alpha) * Expm1(x));
  }
  HWY_INLINE V Chain(V x, V dy) const {
    return hn::IfThenElse(x > Splat<V>(0), dy, dy * Splat<V>(alpha) * Exp(x));
  }
  double alpha;
};

template <class V>
struct Log1pFunction {
  static HWY_INLINE V Value(V x) { return Log1p(x); }
  static HWY_INLINE V Chain(V x, V dy) { return dy / (Splat<V>(1) + x); }
};

template <class V>
struct Expm1Function {
  static HWY_INLINE V Value(V x) { return Expm1(x); }
  static HWY_INLINE V Chain(V x, V dy) { return dy * Exp(x); }
};

template <class V>
struct ErfFunction {
  static HWY_INLINE V Value(V x) { return Erf(x); }
  static HWY_INLINE V Chain(V x, V dy) {
    return dy * Splat<V>(2 * std::numbers::inv_sqrtpi) * Exp(hn::Neg(x * x));
  }
};

template <class V>
struct RsqrtFunction {
  static HWY_INLINE V Value(V x) { return Splat<V>(1) / hn::Sqrt(x); }
  static HWY_INLINE V Chain(V y, V dy) { return dy * Splat<V>(-0.5) * y * y * y; }
};

// A power whose exponent is a small multiple of a half, by products and a root.
template <class V>
struct PowerFunction {
  static HWY_INLINE V ToThe(V x, int halves) {
    V y = Splat<V>(1);
    if (halves % 2 != 0) {
      y = hn::IfThenElse(x == Splat<V>(-kInfinity), hn::Neg(x), hn::Abs(hn::Sqrt(x)));
      x = hn::Abs(x);
    }
    for (int left = std::abs(halves); left > 1; left -= 2) y = y * x;
    return halves < 0 ? Splat<V>(1) / y : y;
  }
  HWY_INLINE V Value(V x) const { return ToThe(x, halves); }
  HWY_INLINE V Chain(V x, V dy) const {
    return halves == 0 ? Splat<V>(0) : dy * Splat<V>(0.5 * halves) * ToThe(x, halves - 2);
  }
  int halves;
};

// The derivatives of `LogGamma`, from that of order 0, the digamma function, on.
template <class V>
struct PolygammaFunction {
  HWY_INLINE V Value(V x) const {
    if (order == 0) return Digamma(x);
    return EachLane(x, [this](double lane) { return PolygammaOf(order, lane); });
  }
  HWY_INLINE V Chain(V x, V dy) const {
    return dy * EachLane(x, [this](double lane) { return PolygammaOf(order + 1, lane); });
  }
  int order;
};

template <class V>
struct LogGammaFunction {
  static HWY_INLINE V Value(V x) { return LogGamma(x); }
  static HWY_INLINE V Chain(V x, V dy) { return dy * Digamma(x); }
};

// The functions that move only in steps.
template <class V>
struct StairFunction {
  HWY_INLINE V Value(V x) const {
    if (f != Unary::kSign) return f == Unary::kFloor ? hn::Floor(x) : hn::Round(x);
    return hn::IfThenElse(hn::Abs(x) > Splat<V>(0), hn::CopySignToAbs(Splat<V>(1), x), x);
  }
  static HWY_INLINE V Chain(V /*x*/, V /*dy*/) { return Splat<V>(0); }
  Unary f;
};

// Calls `body` with `f`, if that is one of the functions of most cells and gates.
template <class T, class Body>
HWY_INLINE bool WithCommonFunction(Unary f, const Body& body) {
  if (f == Unary::kSigmoid) {
    body(SigmoidFunction<Vec<T>>());
  } else if (f == Unary::kTanh) {
    body(TanhFunction<Vec<T>>());
  } else if (f == Unary::kRelu) {
    body(ReluFunction<Vec<T>>());
  } else if (f == Unary::kSilu) {
    body(GatedFunction<Vec<T>>{1, 0});
  } else if (f == Unary::kExp) {
    body(ExpFunction<Vec<T>>());
  } else {
    return false;
  }
  return true;
}

// The same for any of the others.
template <class T, class Body>
HWY_INLINE void WithRareFunction(Unary f, double parameter, const Body& body) {
  constexpr double kGeluScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  switch (f) {
    case Unary::kLeakyRelu:
      return body(LeakyReluFunction<Vec<T>>{parameter});
    case Unary::kGelu:
      return body(GeluFunction<Vec<T>>());
    case Unary::kGeluTanh:
      return body(GatedFunction<Vec<T>>{kGeluScale, 0.044715 * kGeluScale});
    case Unary::kSoftplus:
      return body(SoftplusFunction<Vec<T>>());
    case Unary::kLogSigmoid:
      return body(LogSigmoidFunction<Vec<T>>());
    case Unary::kLog:
      return body(LogFunction<Vec<T>>());
    case Unary::kSqrt:
      return body(SqrtFunction<Vec<T>>());
    case Unary::kAbs:
      return body(AbsFunction<Vec<T>>());
    case Unary::kSin:
      return body(WaveFunction<Vec<T>, false>());
    case Unary::kCos:
      return body(WaveFunction<Vec<T>, true>());
    case Unary::kHuber:
      return body(HuberFunction<Vec<T>>{parameter});
    case Unary::kElu:
      return body(EluFunction<Vec<T>>{parameter});
    case Unary::kLog1p:
      return body(Log1pFunction<Vec<T>>());
    case Unary::kExpm1:
      return body(Expm1Function<Vec<T>>());
    case Unary::kErf:
      return body(ErfFunction<Vec<T>>());
    case Unary::kRsqrt:
      return body(RsqrtFunction<Vec<T>>());
    case Unary::kPower:
      return body(PowerFunction<Vec<T>>{static_cast<int>(2 * parameter)});
    case Unary::kLogGamma:
      return body(LogGammaFunction<Vec<T>>());
    case Unary::kPolygamma:
      return body(PolygammaFunction<Vec<T>>{static_cast<int>(parameter)});
    default:
      return body(StairFunction<Vec<T>>{f});
  }
}

}  // namespace lode::internal::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
