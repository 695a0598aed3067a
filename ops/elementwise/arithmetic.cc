#include "lode/ops/arithmetic.h"

#include <cmath>
#include <functional>

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/broadcast.h"
#include "lode/ops/kernel/contraction.h"
#include "lode/ops/simd/formula.h"

namespace lode {
namespace {

using internal::Broadcast;
using internal::BroadcastForm;
using internal::Contraction;
using internal::In;
using internal::Plus;
using internal::ScalarLike;
using internal::Spread;
using internal::simd::Binary;
using internal::simd::Formula;
using internal::simd::Source;
using internal::simd::Zip;
using Plane = Broadcast::Plane;
using Shapes = absl::Span<const Shape>;

template <Binary kFunction>
int64_t Wrapping(uint64_t a, uint64_t b) {
  if (kFunction == Binary::kAdd) return static_cast<int64_t>(a + b);
  if (kFunction == Binary::kSubtract) return static_cast<int64_t>(a - b);
  if (kFunction == Binary::kMultiply) return static_cast<int64_t>(a * b);
  internal::Require(b != 0, "Divide", "an int64 is divided by zero");
  const auto divisor = static_cast<int64_t>(b);
  return divisor == -1 ? static_cast<int64_t>(-a) : static_cast<int64_t>(a) / divisor;
}

// Gives operand `i` the gradient f(dy, other(plane)).
template <class T, class Other>
void Give(const Kernel<T>& k, int i, Binary f, const Other& other) {
  internal::Give(k, i, [&](const Plane& plane, const Source<T>& dy, const View<T>& to, bool add) {
    Zip<T>(f, dy, other(plane), to, add);
  });
}

template <Binary kFunction>
struct Arithmetic {
  static Contraction Form(const Shape& a, const Shape& b, const Shape& out) {
    if (kFunction == Binary::kMultiply) return BroadcastForm({&a, &b}, out);
    Contraction sum = BroadcastForm({&a, nullptr, &b}, out);
    sum.scales[1] = kFunction == Binary::kSubtract ? -1 : 1;
    return sum;
  }
  template <class T>
  static Contraction Form(const Kernel<T>& k) {
    return Form(k.shape(0), k.shape(1), k.out_shape());
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    rule.SameDType({0, 1});
    internal::InferBroadcast(rule);
  }
  bool AsContraction(Shapes shapes, Contraction& form) const {
    form = Form(shapes[0], shapes[1], shapes[2]);
    return kFunction != Binary::kDivide;
  }
  void AsFormula(Formula& formula) const { formula = {static_cast<Formula::Code>(kFunction)}; }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    const Broadcast all(k.call());
    if (std::is_floating_point_v<T> && kFunction != Binary::kDivide && all.has_many_planes() &&
        k.out_shape().rank() <= Contraction::kInlineAxes) {
      return ContractForward(Form(k), all.lined_up(), k.call());
    }
    all.ForPlanes(1, [&](const Plane& plane) {
      if constexpr (std::is_floating_point_v<T>) {
        Zip(kFunction, plane.in<T>(0), plane.in<T>(1), plane.Of(k.out()), false);
      } else {
        internal::MapPlane(
            plane.Of(k.out()), false, [](T a, T b) { return Wrapping<kFunction>(a, b); },
            plane.in<T>(0), plane.in<T>(1));
      }
    });
  }
};

struct Add : Arithmetic<Binary::kAdd> {
  static constexpr OpTraits kTraits = {
      .name = "Add", .integers = true, .reads_inputs = {}, .reads_outputs = {}, .adds = true};
  template <class T>
  void Backward(const Kernel<T>& k) const {
    for (const int i : {0, 1}) {
      if (k.din(i)) Broadcast(k.call()).Reduce(i, k.dout());
    }
  }

  Tensor Tangent(const Tangents& t) const {
    return t.changes(0) && t.changes(1) ? t.din(0) + t.din(1)
                                        : Spread(t.din(t.changes(0) ? 0 : 1), t.out());
  }
};

struct Subtract : Arithmetic<Binary::kSubtract> {
  static constexpr OpTraits kTraits = {
      .name = "Subtract", .integers = true, .reads_inputs = {}, .reads_outputs = {}};
  template <class T>
  void Backward(const Kernel<T>& k) const {
    const Broadcast all(k.call());
    if (!all.Whole(1)) return ContractBackward(Form(k), all.lined_up(), k.call());
    const T minus = -1;
    if (k.din(0)) all.Reduce(0, k.dout());
    Give(k, 1, Binary::kMultiply, [&](const Plane&) { return Source<T>(&minus, 0, true); });
  }

  Tensor Tangent(const Tangents& t) const {
    if (t.changes(0) && t.changes(1)) return t.din(0) - t.din(1);
    return Spread(t.changes(0) ? t.din(0) : -t.din(1), t.out());
  }
};

struct Multiply : Arithmetic<Binary::kMultiply> {
  static constexpr OpTraits kTraits = {.name = "Multiply", .integers = true, .reads_outputs = {}};
  template <class T>
  void Backward(const Kernel<T>& k) const {
    const Broadcast all(k.call());
    const bool sums = (k.din(0) && !all.Whole(0)) || (k.din(1) && !all.Whole(1));
    if (all.partial() || (sums && k.dout().cols > internal::simd::kNarrowest))
      return ContractBackward(Form(k), all.lined_up(), k.call());
    for (const int i : {0, 1})
      Give(k, i, Binary::kMultiply, [i](const Plane& plane) { return plane.in<T>(1 - i); });
  }

  Tensor Tangent(const Tangents& t) const { return internal::ProductRule(t, 0, std::multiplies()); }
};

struct Divide : Arithmetic<Binary::kDivide> {
  static constexpr OpTraits kTraits = {.name = "Divide", .integers = true, .reads_inputs = {1}};
  template <class T>
  void Backward(const Kernel<T>& k) const {
    Give(k, 0, Binary::kDivide, [](const Plane& plane) { return plane.in<T>(1); });
    internal::Give(k, 1, [&](const Plane& plane, const Source<T>& dy, View<T> to, bool add) {
      internal::MapPlane(
          to, add, [](T slope, T y, T b) { return slope * -(y / b); }, dy,
          Source<T>(plane.Of(k.out())), plane.in<T>(1));
    });
  }

  Tensor Tangent(const Tangents& t) const {
    if (!t.changes(1)) return t.din(0) / t.in(1);
    return (t.changes(0) ? t.din(0) - t.out() * t.din(1) : t.out() * -t.din(1)) / t.in(1);
  }
};

// Operands: c, a and b.
struct AddProductOp : AddProductOptions {
  static constexpr OpTraits kTraits = {
      .name = "AddProduct", .reads_inputs = {1, 2}, .reads_outputs = {}};

  void Fields(FieldVisitor& visit) {
    visit("alpha", alpha);
    visit("beta", beta);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(3, 3);
    rule.SameDType(Operands::All());
    internal::InferBroadcast(rule);
  }
  bool AsContraction(Shapes shapes, Contraction& form) const {
    form = BroadcastForm({&shapes[1], &shapes[2], &shapes[0]}, shapes[3]);
    form.operands = {1, 2, 0, Contraction::kOne};
    form.scales = {alpha, beta};
    return beta != 0;
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    const std::array<T, 2> factors = {static_cast<T>(alpha), static_cast<T>(beta)};
    Broadcast(k.call()).ForPlanes(2, [&](const Plane& plane) {
      // With no share of it, not even a NaN in the first operand counts.
      const T nothing = -T{0};
      const Source<T> first = beta != 0 ? plane.in<T>(0) : Source<T>{&nothing, 0, true};
      const auto sum = [factors](T a, T b, T c) { return b * c * factors[0] + a * factors[1]; };
      internal::MapPlane(plane.Of(k.out()), false, sum, first, plane.in<T>(1), plane.in<T>(2));
    });
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    internal::GiveElements(
        k, 0, [factor = static_cast<T>(beta)](T dy) { return factor == 0 ? 0 : factor * dy; });
    for (const int i : {1, 2}) {
      internal::GiveElements(
          k, i, [factor = static_cast<T>(alpha)](T dy, T other) { return factor * dy * other; },
          In<T>{3 - i});
    }
  }

  Tensor Tangent(const Tangents& t) const {
    Tensor sum = internal::ProductRule(t, 1, std::multiplies());
    if (sum.defined() && alpha != 1) sum = alpha * sum;
    if (t.changes(0) && beta != 0) sum = Plus(sum, beta == 1 ? t.din(0) : beta * t.din(0));
    return Spread(sum, t.out());
  }
};

}  // namespace

Tensor operator+(const Tensor& a, const Tensor& b) { return Apply(Add{}, {a, b}); }
Tensor operator-(const Tensor& a, const Tensor& b) { return Apply(Subtract{}, {a, b}); }
Tensor operator*(const Tensor& a, const Tensor& b) { return Apply(Multiply{}, {a, b}); }
Tensor operator/(const Tensor& a, const Tensor& b) { return Apply(Divide{}, {a, b}); }

Tensor operator+(const Tensor& a, double b) { return a + ScalarLike(a, b, "Add"); }
Tensor operator-(const Tensor& a, double b) { return a - ScalarLike(a, b, "Subtract"); }
Tensor operator*(const Tensor& a, double b) { return a * ScalarLike(a, b, "Multiply"); }
Tensor operator/(const Tensor& a, double b) { return a / ScalarLike(a, b, "Divide"); }
Tensor operator+(double a, const Tensor& b) { return b + a; }
Tensor operator-(double a, const Tensor& b) { return ScalarLike(b, a, "Subtract") - b; }
Tensor operator*(double a, const Tensor& b) { return b * a; }
Tensor operator/(double a, const Tensor& b) { return ScalarLike(b, a, "Divide") / b; }

Tensor operator-(const Tensor& x) { return x * -1.0; }

Tensor operator%(const Tensor& a, const Tensor& b) {
  internal::Require(a.defined() && a.dtype() == DType::kInt64, "%",
                    "needs int64 tensors; for floats write a - b * Floor(a / b)");
  return a - a / b * b;
}
Tensor operator%(const Tensor& a, double b) { return a % ScalarLike(a, b, "%"); }

Tensor AddProduct(const Tensor& c, const Tensor& a, const Tensor& b,
                  const AddProductOptions& options) {
  return Apply(AddProductOp{options}, {c, a, b});
}

internal::Op internal::AddOp() { return Op::Of(Add{}); }

Tensor internal::ScalarLike(const Tensor& like, double value, std::string_view who) {
  Require(IsFloat(like.dtype()) || value == std::trunc(value), who, "the number ", value,
          " does not fit an int64 tensor; convert the tensor with Cast");
  return Tensor::Full({}, value, like.dtype());
}

}  // namespace lode
