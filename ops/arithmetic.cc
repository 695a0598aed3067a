#include "lode/ops/arithmetic.h"

#include <cmath>

#include "lode/autograd/apply.h"
#include "lode/framework/threads.h"
#include "lode/ops/broadcast.h"

namespace lode {
namespace {

using internal::Broadcast;
using internal::ScalarLike;
using internal::Terms;
using internal::simd::Binary;
using internal::simd::Source;

int64_t Wrapping(Binary f, uint64_t a, uint64_t b) {
  return static_cast<int64_t>(f == Binary::kAdd ? a + b : f == Binary::kSubtract ? a - b : a * b);
}

template <class T>
void Combine(Binary f, const Source<T>& a, const Source<T>& b, const View<T>& out,
             bool add = false) {
  ParallelFor(out.rows, out.cols / 2 + 1, [&](int64_t begin, int64_t end) {
    if constexpr (std::is_floating_point_v<T>) {
      internal::simd::Zip(f, a.From(begin), b.From(begin), out.Rows(begin, end), add);
    } else {
      for (int64_t r = begin; r < end; ++r) {
        for (int64_t c = 0; c < out.cols; ++c) {
          out[r][c] = Wrapping(f, a.From(r).data[a.splat ? 0 : c], b.From(r).data[b.splat ? 0 : c]);
        }
      }
    }
  });
}

// Gives operand `i` the gradient f(a, b), summed over the axes that it was broadcast along.
template <class T>
void Give(const Kernel<T>& k, int i, Binary f, const Source<T>& a, const Source<T>& b) {
  const Broadcast<T> operand(k.call(), i);
  if (operand.whole()) return Combine(f, a, b, k.din(i), k.din(i).add());
  const Terms<T> terms(k);
  Combine(f, a, b, terms.view);
  operand.Reduce(terms.view);
}

template <Binary kFunction>
struct Arithmetic {
  void Infer(Rule& rule) const {
    rule.SameDType({0, 1});
    internal::InferBroadcast(rule);
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    Combine(kFunction, Broadcast<T>(k.call(), 0).Values(), Broadcast<T>(k.call(), 1).Values(),
            k.out());
  }
};

struct Add : Arithmetic<Binary::kAdd> {
  static constexpr OpTraits kTraits = {
      .name = "Add", .integers = true, .reads_inputs = {}, .reads_outputs = {}};
  template <class T>
  void Backward(const Kernel<T>& k) const {
    for (const int i : {0, 1}) {
      if (k.din(i)) Broadcast<T>(k.call(), i).Reduce(k.dout());
    }
  }
};

struct Subtract : Arithmetic<Binary::kSubtract> {
  static constexpr OpTraits kTraits = {
      .name = "Subtract", .integers = true, .reads_inputs = {}, .reads_outputs = {}};
  template <class T>
  void Backward(const Kernel<T>& k) const {
    const T minus = -1;
    if (k.din(0)) Broadcast<T>(k.call(), 0).Reduce(k.dout());
    if (k.din(1)) Give<T>(k, 1, Binary::kMultiply, k.dout(), {&minus, 0, true});
  }
};

struct Multiply : Arithmetic<Binary::kMultiply> {
  static constexpr OpTraits kTraits = {.name = "Multiply", .integers = true, .reads_outputs = {}};
  template <class T>
  void Backward(const Kernel<T>& k) const {
    for (const int i : {0, 1}) {
      if (k.din(i))
        Give<T>(k, i, Binary::kMultiply, k.dout(), Broadcast<T>(k.call(), 1 - i).Values());
    }
  }
};

struct Divide : Arithmetic<Binary::kDivide> {
  static constexpr OpTraits kTraits = {.name = "Divide", .reads_inputs = {1}};
  template <class T>
  void Backward(const Kernel<T>& k) const {
    Broadcast<T> divisor(k.call(), 1);
    const Source<T> b = divisor.Values();
    if (k.din(0)) Give<T>(k, 0, Binary::kDivide, k.dout(), b);
    if (!k.din(1)) return;
    const T minus = -1;
    const Terms<T> slope(k);  // -y / b
    Combine<T>(Binary::kDivide, k.out(), b, slope.view);
    Combine<T>(Binary::kMultiply, slope.view, {&minus, 0, true}, slope.view);
    Give<T>(k, 1, Binary::kMultiply, k.dout(), slope.view);
  }
};

struct Power {
  static constexpr OpTraits kTraits = {.name = "Pow", .reads_outputs = {}};

  void Infer(Rule& rule) const {
    rule.SameDType({0, 1});
    internal::InferBroadcast(rule);
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    internal::MapElements(
        k.out(), false, [](T a, T b) { return std::pow(a, b); }, Broadcast<T>(k.call(), 0).Values(),
        Broadcast<T>(k.call(), 1).Values());
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    const auto give = [&](int i, auto slope) {
      internal::GiveElements(k, i, slope, Broadcast<T>(k.call(), 0).Values(),
                             Broadcast<T>(k.call(), 1).Values());
    };
    give(0, [](T dy, T a, T b) { return b == 0 ? 0 : dy * b * std::pow(a, b - 1); });
    give(1,
         [](T dy, T a, T b) { return a == 0 && b >= 0 ? 0 : dy * std::pow(a, b) * std::log(a); });
  }
};

// Operands: c, a and b.
struct AddProductOp : AddProductOptions {
  static constexpr OpTraits kTraits = {
      .name = "AddProduct", .reads_inputs = {1, 2}, .reads_outputs = {}};

  void Infer(Rule& rule) const {
    rule.SameDType(Operands::All());
    internal::InferBroadcast(rule);
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    const std::array<T, 2> factors = {static_cast<T>(alpha), static_cast<T>(beta)};
    Combine(Binary::kMultiply, Broadcast<T>(k.call(), 1).Values(),
            Broadcast<T>(k.call(), 2).Values(), k.out());
    if (alpha != 1) Combine<T>(Binary::kMultiply, k.out(), {&factors[0], 0, true}, k.out());
    if (beta == 0) return;
    Combine<T>(Binary::kMultiply, Broadcast<T>(k.call(), 0).Values(), {&factors[1], 0, true},
               k.out(), true);
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    internal::GiveElements(
        k, 0, [factor = static_cast<T>(beta)](T dy) { return factor == 0 ? 0 : factor * dy; });
    for (const int i : {1, 2}) {
      internal::GiveElements(
          k, i, [factor = static_cast<T>(alpha)](T dy, T other) { return factor * dy * other; },
          Broadcast<T>(k.call(), 3 - i).Values());
    }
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

Tensor Pow(const Tensor& base, const Tensor& exponent) { return Apply(Power{}, {base, exponent}); }

Tensor Pow(const Tensor& base, double exponent) {
  if (exponent == 2 && base.defined() && internal::IsFloat(base.dtype())) return base * base;
  return Pow(base, ScalarLike(base, exponent, "Pow"));
}

Tensor AddProduct(const Tensor& c, const Tensor& a, const Tensor& b,
                  const AddProductOptions& options) {
  return Apply(AddProductOp{options}, {c, a, b});
}

internal::Op internal::AddOp() { return Op::Of(Add{}); }

bool internal::IsAdd(const Op& op) { return op.As<Add>() != nullptr; }

Tensor internal::ScalarLike(const Tensor& like, double value, std::string_view who) {
  Require(IsFloat(like.dtype()) || value == std::trunc(value), who, "the number ", value,
          " does not fit an int64 tensor; convert the tensor with Cast");
  return Tensor::Full({}, value, like.dtype());
}

}  // namespace lode
