// The functions of two operands that go beyond arithmetic.
#include <cmath>
#include <optional>

#include "lode/autograd/apply.h"
#include "lode/ops/activations.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/compare.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/broadcast.h"
#include "lode/ops/simd/unary.h"

namespace lode {
namespace {

namespace simd = internal::simd;
using internal::Broadcast;
using internal::In;
using simd::Binary;

struct OfTwoFloats {
  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    rule.SameDType({0, 1});
    internal::InferBroadcast(rule);
  }

  template <class T>
  static void ZipAll(Binary f, const Kernel<T>& k) {
    Broadcast(k.call()).ForPlanes(8, [&](const Broadcast::Plane& plane) {
      simd::Zip(f, plane.in<T>(0), plane.in<T>(1), plane.Of(k.out()), false);
    });
  }
};

struct PowOp : OfTwoFloats {
  static constexpr OpTraits kTraits = {.name = "Pow", .reads_outputs = {}};

  // The exponent, if it is a scalar that a few products and a root can serve.
  template <class T>
  static std::optional<double> SimpleExponent(const Kernel<T>& k) {
    if (k.shape(1).rank() > 0) return std::nullopt;
    const double exponent = *k.in(1).data;
    const bool simple = std::abs(exponent) <= 4 && 2 * exponent == std::trunc(2 * exponent);
    return simple ? std::optional(exponent) : std::nullopt;
  }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const std::optional<double> exponent = SimpleExponent(k);
    if (!exponent) return ZipAll(Binary::kPow, k);
    ParallelFor(k.out().rows, k.out().cols, [&](int64_t begin, int64_t end) {
      simd::Map(simd::Unary::kPower, k.in(0).Rows(begin, end), k.out().Rows(begin, end), *exponent);
    });
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    const auto give = [&](int i, Binary slope) {
      internal::Give(
          k, i,
          [&](const Broadcast::Plane& plane, const simd::Source<T>& dy, View<T> to, bool add) {
            simd::ZipTimes(slope, plane.in<T>(0), plane.in<T>(1), dy, to, add);
          });
    };
    give(1, Binary::kPowByExponent);
    const std::optional<double> exponent = SimpleExponent(k);
    const GradientView<T> dx = k.din(0);
    if (!exponent || !dx) return give(0, Binary::kPowByBase);
    ParallelFor(dx.rows, dx.cols, [&](int64_t begin, int64_t end) {
      simd::MapGradient<T>(simd::Unary::kPower, k.in(0).Rows(begin, end), k.dout().Rows(begin, end),
                           {dx.Rows(begin, end), dx.request}, *exponent);
    });
  }

  // Where the gradient is 0 by convention, a harmless operand takes the place of the real one.
  Tensor Tangent(const Tangents& t) const {
    const Tensor& a = t.in(0);
    const Tensor& b = t.in(1);
    const Tensor at_zero = Equal(a, 0);
    Tensor sum;
    if (t.changes(0)) sum = t.din(0) * b * Pow(a, Where(at_zero * Equal(b, 0), 0, b - 1));
    if (!t.changes(1)) return sum;
    return internal::Plus(sum, t.din(1) * t.out() * Log(Where(at_zero * GreaterEqual(b, 0), 1, a)));
  }
};

// Operands: y and x. At the origin the slope is 0.
struct Atan2Op : OfTwoFloats {
  static constexpr OpTraits kTraits = {.name = "Atan2", .reads_outputs = {}};

  template <class T>
  void Forward(const Kernel<T>& k) const {
    ZipAll(Binary::kAtan2, k);
  }

  template <class T>
  void Backward(const Kernel<T>& k) const {
    for (const int i : {0, 1}) {
      const auto slope = [sign = static_cast<T>(1 - 2 * i)](T dy, T own, T other) {
        const T square = own * own + other * other;
        return sign * dy * other / (square + static_cast<T>(square == 0));
      };
      internal::GiveElements(k, i, slope, In<T>{i}, In<T>{1 - i});
    }
  }

  Tensor Tangent(const Tangents& t) const {
    const Tensor square = t.in(0) * t.in(0) + t.in(1) * t.in(1);
    const Tensor turn = internal::Plus(t.changes(0) ? t.din(0) * t.in(1) : Tensor(),
                                       t.changes(1) ? -t.din(1) * t.in(0) : Tensor());
    return turn / Where(Equal(square, 0), 1, square);
  }
};

}  // namespace

Tensor Pow(const Tensor& base, const Tensor& exponent) { return Apply(PowOp{}, {base, exponent}); }

Tensor Pow(const Tensor& base, double exponent) {
  if (exponent == 2 && base.defined() && internal::IsFloat(base.dtype())) return base * base;
  return Pow(base, internal::ScalarLike(base, exponent, "Pow"));
}

Tensor Atan2(const Tensor& y, const Tensor& x) { return Apply(Atan2Op{}, {y, x}); }

}  // namespace lode
