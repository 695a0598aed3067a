#include "lode/ops/activations.h"

#include <cmath>
#include <numbers>

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/compare.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/broadcast.h"
#include "lode/ops/simd/formula.h"
#include "lode/ops/simd/unary.h"

namespace lode {
namespace {

namespace simd = internal::simd;
using simd::Unary;

// What a function's slope is computed from; the other is not kept.
enum Known : uint8_t { kInput, kOutput };

struct Function {
  std::string_view name;
  Unary code;
  Known known;
};

// The formulas are in simd/unary-inl.h.
constexpr Function kTanh = {"Tanh", Unary::kTanh, kOutput};
constexpr Function kSigmoid = {"Sigmoid", Unary::kSigmoid, kOutput};
constexpr Function kRelu = {"Relu", Unary::kRelu, kOutput};
constexpr Function kLeakyRelu = {"LeakyRelu", Unary::kLeakyRelu, kInput};
constexpr Function kGelu = {"Gelu", Unary::kGelu, kInput};
constexpr Function kGeluTanh = {"GeluTanh", Unary::kGeluTanh, kInput};
constexpr Function kSilu = {"Silu", Unary::kSilu, kInput};
constexpr Function kSoftplus = {"Softplus", Unary::kSoftplus, kInput};
constexpr Function kLogSigmoid = {"LogSigmoid", Unary::kLogSigmoid, kInput};
constexpr Function kExp = {"Exp", Unary::kExp, kOutput};
constexpr Function kLog = {"Log", Unary::kLog, kInput};
constexpr Function kSqrt = {"Sqrt", Unary::kSqrt, kOutput};
constexpr Function kAbs = {"Abs", Unary::kAbs, kInput};
constexpr Function kSin = {"Sin", Unary::kSin, kInput};
constexpr Function kCos = {"Cos", Unary::kCos, kInput};
constexpr Function kHuber = {"Huber", Unary::kHuber, kInput};
constexpr Function kElu = {"Elu", Unary::kElu, kInput};
constexpr Function kLog1p = {"Log1p", Unary::kLog1p, kInput};
constexpr Function kExpm1 = {"Expm1", Unary::kExpm1, kInput};
constexpr Function kErf = {"Erf", Unary::kErf, kInput};
constexpr Function kRsqrt = {"Rsqrt", Unary::kRsqrt, kOutput};
constexpr Function kLogGamma = {"LogGamma", Unary::kLogGamma, kInput};
constexpr Function kPolygamma = {"Polygamma", Unary::kPolygamma, kInput};
constexpr Function kFloor = {"Floor", Unary::kFloor, kOutput};
constexpr Function kRound = {"Round", Unary::kRound, kOutput};
constexpr Function kSign = {"Sign", Unary::kSign, kOutput};

// Gives `to`, if it is wanted, `from` times the slope of `f`.
template <class T>
void Chain(Unary f, View<const T> known, View<const T> from, const GradientView<T>& to,
           double parameter = 0) {
  if (!to) return;
  ParallelFor(to.rows, to.cols, [&](int64_t begin, int64_t end) {
    simd::MapGradient<T>(f, known.Rows(begin, end), from.Rows(begin, end),
                         {to.Rows(begin, end), to.request}, parameter);
  });
}

// An op with no attributes costs no allocation, so only those that need a parameter hold one.
struct Plain {
  static constexpr double parameter = 0;  // NOLINT(readability-identifier-naming)
};
struct Parametric {
  double parameter = 0;
  void Fields(FieldVisitor& visit) { visit("parameter", parameter); }
};

// Operands: what the slope is known from, and a tangent, which this multiplies by the slope. It is
// for the gates of cells, where one kernel is worth having, and for GELU, whose slope no ops give.
template <const Function& kFunction>
struct SlopeOp {
  static constexpr Unary kCode = kFunction.code;
  static constexpr OpTraits kTraits = {.name = kCode == Unary::kTanh      ? "TanhTangent"
                                               : kCode == Unary::kSigmoid ? "SigmoidTangent"
                                                                          : "GeluTangent",
                                       .reads_outputs = {}};

  // The derivative of the slope by what it is known from: a number, or a tensor.
  template <class X>
  static X Bend(const X& known) {
    constexpr double kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    if constexpr (kCode == Unary::kTanh) {
      return -2 * known;
    } else if constexpr (kCode == Unary::kSigmoid) {
      return 1 - 2 * known;
    } else if constexpr (std::is_floating_point_v<X>) {
      return static_cast<X>(kPeak * std::exp(-0.5 * known * known) * (2 - known * known));
    } else {
      return kPeak * Exp(-0.5 * known * known) * (2 - known * known);
    }
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    rule.Elementwise();
  }
  void AsFormula(simd::Formula& formula) const { formula = {simd::Formula::kSlope, kCode}; }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    Chain<T>(kCode, k.in(0), k.in(1), {k.out(), Request::kWrite});
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    internal::GiveElements(
        k, 0, [](T dy, T known, T tangent) { return dy * tangent * Bend(known); },
        internal::In<T>{0}, internal::In<T>{1});
    Chain<T>(kCode, k.in(0), k.dout(), k.din(1));
  }
  Tensor Tangent(const Tangents& t) const {
    const Tensor bent = t.changes(0) ? Bend(t.in(0)) * t.din(0) * t.in(1) : Tensor();
    return internal::Plus(bent, t.changes(1) ? t.Again({t.in(0), t.din(1)}) : Tensor());
  }
};

// The slope of x sigmoid(u), given u and its own slope.
Tensor GatedSlope(const Tensor& x, const Tensor& u, const Tensor& inner) {
  const Tensor gate = Sigmoid(u);
  return gate + Apply(SlopeOp<kSigmoid>{}, {gate, inner.defined() ? x * inner : x});
}

Tensor Polygamma(const Tensor& x, double order);

// The tangent of y = f(x), given `dx`, that of x.
Tensor TangentOf(Unary f, const Tensor& x, const Tensor& y, const Tensor& dx, double parameter) {
  switch (f) {
    case Unary::kTanh:
      return Apply(SlopeOp<kTanh>{}, {y, dx});
    case Unary::kSigmoid:
      return Apply(SlopeOp<kSigmoid>{}, {y, dx});
    case Unary::kGelu:
      return Apply(SlopeOp<kGelu>{}, {x, dx});
    case Unary::kRelu:
      return Where(LessEqual(y, 0), 0, dx);
    case Unary::kLeakyRelu:
      return Where(Greater(x, 0), dx, dx * parameter);
    case Unary::kGeluTanh: {
      constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
      constexpr double kCubic = 0.044715 * kLinear;
      const Tensor near = Clamp(x, -30, 30);  // Beyond, the gate is flat and a cube may overflow.
      const Tensor cubic = kCubic * near * near;
      return dx * GatedSlope(near, near * (kLinear + cubic), kLinear + 3 * cubic);
    }
    case Unary::kSilu:
      return dx * GatedSlope(x, x, {});
    case Unary::kSoftplus:
      return dx * Sigmoid(x);
    case Unary::kLogSigmoid:
      return dx * Sigmoid(-x);
    case Unary::kExp:
      return dx * y;
    case Unary::kLog:
      return dx / x;
    case Unary::kSqrt:
      return dx / (y + y);
    case Unary::kAbs:
      return Where(Equal(x, 0), 0, Where(Less(x, 0), -dx, dx));
    case Unary::kSin:
      return dx * Cos(x);
    case Unary::kCos:
      return -dx * Sin(x);
    case Unary::kHuber:
      return dx * Clamp(x, -parameter, parameter);
    case Unary::kElu:
      return Where(Greater(x, 0), dx, dx * parameter * Exp(Minimum(x, 0)));
    case Unary::kLog1p:
      return dx / (1 + x);
    case Unary::kExpm1:
      return dx * Exp(x);
    case Unary::kErf:
      return dx * (2 * std::numbers::inv_sqrtpi) * Exp(-x * x);
    case Unary::kRsqrt:
      return dx * -0.5 * y * y * y;
    case Unary::kLogGamma:
      return dx * Polygamma(x, 0);
    case Unary::kPolygamma:
      return dx * Polygamma(x, parameter + 1);
    default:
      return internal::ZerosLike(y);
  }
}

template <const Function& kFunction, class Attributes = Plain>
struct MapOp : Attributes {
  static constexpr OpTraits kTraits = {
      .name = kFunction.name,
      .reads_inputs = kFunction.known == kInput ? Operands{0} : Operands{},
      .reads_outputs = kFunction.known == kOutput ? Operands{0} : Operands{},
      .in_place = true};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(1, 1);
    rule.Elementwise();
    rule.Require(
        kFunction.code != Unary::kPolygamma || (this->parameter >= 0 && this->parameter < 64),
        "has no order ", this->parameter);
  }
  void AsFormula(simd::Formula& formula) const {
    formula = {simd::Formula::kMap, kFunction.code, this->parameter};
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ParallelFor(k.out().rows, k.out().cols, [&](int64_t begin, int64_t end) {
      simd::Map(kFunction.code, k.in(0).Rows(begin, end), k.out().Rows(begin, end),
                this->parameter);
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    constexpr Unary kCode = kFunction.code;
    constexpr bool kIsFlat =
        kCode == Unary::kFloor || kCode == Unary::kRound || kCode == Unary::kSign;
    if (kIsFlat && k.din(0)) return static_cast<void>(k.din(0).Zeroed());
    const View<const T> known = kFunction.known == kInput ? k.in(0) : View<const T>(k.out());
    Chain<T>(kCode, known, k.dout(), k.din(0), this->parameter);
  }

  Tensor Tangent(const Tangents& t) const {
    return TangentOf(kFunction.code, t.in(0), t.out(), t.din(0), this->parameter);
  }
};

Tensor Polygamma(const Tensor& x, double order) {
  return Apply(MapOp<kPolygamma, Parametric>{{order}}, {x});
}

bool IsWhole(const Tensor& x) { return x.defined() && x.dtype() == DType::kInt64; }

}  // namespace

Tensor Tanh(const Tensor& x) { return Apply(MapOp<kTanh>{}, {x}); }
Tensor Sigmoid(const Tensor& x) { return Apply(MapOp<kSigmoid>{}, {x}); }
Tensor Relu(const Tensor& x) { return Apply(MapOp<kRelu>{}, {x}); }
Tensor Gelu(const Tensor& x) { return Apply(MapOp<kGelu>{}, {x}); }
Tensor GeluTanh(const Tensor& x) { return Apply(MapOp<kGeluTanh>{}, {x}); }
Tensor Silu(const Tensor& x) { return Apply(MapOp<kSilu>{}, {x}); }
Tensor Softplus(const Tensor& x) { return Apply(MapOp<kSoftplus>{}, {x}); }
Tensor LogSigmoid(const Tensor& x) { return Apply(MapOp<kLogSigmoid>{}, {x}); }
Tensor Exp(const Tensor& x) { return Apply(MapOp<kExp>{}, {x}); }
Tensor Log(const Tensor& x) { return Apply(MapOp<kLog>{}, {x}); }
Tensor Sqrt(const Tensor& x) { return Apply(MapOp<kSqrt>{}, {x}); }
Tensor Abs(const Tensor& x) { return Apply(MapOp<kAbs>{}, {x}); }
Tensor Sin(const Tensor& x) { return Apply(MapOp<kSin>{}, {x}); }
Tensor Cos(const Tensor& x) { return Apply(MapOp<kCos>{}, {x}); }
Tensor Log1p(const Tensor& x) { return Apply(MapOp<kLog1p>{}, {x}); }
Tensor Expm1(const Tensor& x) { return Apply(MapOp<kExpm1>{}, {x}); }
Tensor Erf(const Tensor& x) { return Apply(MapOp<kErf>{}, {x}); }
Tensor Rsqrt(const Tensor& x) { return Apply(MapOp<kRsqrt>{}, {x}); }
Tensor LogGamma(const Tensor& x) { return Apply(MapOp<kLogGamma>{}, {x}); }

Tensor Floor(const Tensor& x) { return IsWhole(x) ? x : Apply(MapOp<kFloor>{}, {x}); }
Tensor Round(const Tensor& x) { return IsWhole(x) ? x : Apply(MapOp<kRound>{}, {x}); }
Tensor Sign(const Tensor& x) { return IsWhole(x) ? Clamp(x, -1, 1) : Apply(MapOp<kSign>{}, {x}); }

Tensor Elu(const Tensor& x, double alpha) { return Apply(MapOp<kElu, Parametric>{{alpha}}, {x}); }

Tensor LeakyRelu(const Tensor& x, double slope) {
  return Apply(MapOp<kLeakyRelu, Parametric>{{slope}}, {x});
}

Tensor internal::Huber(const Tensor& x, double delta) {
  return Apply(MapOp<kHuber, Parametric>{{delta}}, {x});
}

}  // namespace lode
