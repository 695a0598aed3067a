#include "lode/ops/compare.h"

#include <array>
#include <cmath>
#include <functional>

#include "lode/autograd/apply.h"
#include "lode/framework/tracer.h"
#include "lode/ops/arithmetic.h"
#include "lode/ops/elementwise/rules.h"
#include "lode/ops/kernel/broadcast.h"

namespace lode {
namespace {

using internal::In;
using internal::MapElements;
using internal::ScalarLike;

template <class Relation>
constexpr std::string_view kName = std::same_as<Relation, std::equal_to<>>       ? "Equal"
                                   : std::same_as<Relation, std::not_equal_to<>> ? "NotEqual"
                                   : std::same_as<Relation, std::less<>>         ? "Less"
                                   : std::same_as<Relation, std::less_equal<>>   ? "LessEqual"
                                   : std::same_as<Relation, std::greater<>>      ? "Greater"
                                                                                 : "GreaterEqual";

template <class Relation>
struct CompareOp {
  static constexpr OpTraits kTraits = {.name = kName<Relation>, .integers = true};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    rule.SameDType({0, 1});
    internal::InferBroadcast(rule, DType::kInt64);
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    MapElements(k.call(), k.out_ids(), Relation(), In<T>{0}, In<T>{1});
  }
};

template <class Relation>
Tensor Compare(const Tensor& a, const Tensor& b) {
  return Apply(CompareOp<Relation>{}, {a, b});
}
template <class Relation>
Tensor Compare(const Tensor& a, double b) {
  return Compare<Relation>(a, ScalarLike(a, b, kName<Relation>));
}

// By index, since a branch on data would often be mispredicted.
template <class T>
T Choose(bool first, T a, T b) {
  return std::array{b, a}[first];
}

// The tangent of a choice between operand `i`, where `first` is true, and the next.
Tensor ChosenTangent(const Tensor& first, const Tangents& t, int i) {
  const auto of = [&](int j) {
    return t.changes(j) ? t.din(j) : Tensor::Zeros({}, t.out().dtype());
  };
  return internal::Spread(Where(first, of(i), of(i + 1)), t.out());
}

struct WhereOp {
  static constexpr OpTraits kTraits = {
      .name = "Where", .integers = true, .reads_inputs = {0}, .reads_outputs = {}};

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(3, 3);
    rule.RequireIds(0, "the condition");
    rule.SameDType({1, 2});
    internal::InferBroadcast(rule);
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    MapElements(
        k.call(), k.out(), [](int64_t truth, T a, T b) { return Choose(truth != 0, a, b); },
        In<int64_t>{0}, In<T>{1}, In<T>{2});
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    for (const int i : {1, 2}) {
      internal::GiveElements(
          k, i, [i](T dy, int64_t truth) { return Choose<T>((truth != 0) == (i == 1), dy, 0); },
          In<int64_t>{0});
    }
  }

  Tensor Tangent(const Tangents& t) const { return ChosenTangent(t.in(0), t, 1); }
};

template <bool kLeast>
struct ChooseOp {
  static constexpr OpTraits kTraits = {
      .name = kLeast ? "Minimum" : "Maximum", .integers = true, .reads_outputs = {}};

  template <class T>
  static bool FirstWins(T a, T b) {
    return (kLeast ? a <= b : a >= b) | std::isnan(a);
  }

  void Infer(Rule& rule) const {
    rule.AllowUnknown();
    rule.Takes(2, 2);
    rule.SameDType({0, 1});
    internal::InferBroadcast(rule);
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    MapElements(
        k.call(), k.out(), [](T a, T b) { return FirstWins(a, b) ? a : b; }, In<T>{0}, In<T>{1});
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    for (const int i : {0, 1}) {
      internal::GiveElements(
          k, i, [i](T dy, T a, T b) { return FirstWins(a, b) == (i == 0) ? dy : 0; }, In<T>{0},
          In<T>{1});
    }
  }

  Tensor Tangent(const Tangents& t) const {
    const Tensor& a = t.in(0);
    const Tensor wins = kLeast ? LessEqual(a, t.in(1)) : GreaterEqual(a, t.in(1));
    return ChosenTangent(wins + NotEqual(a, a), t, 0);
  }
};

// `Maximum` and then `Minimum`, in one pass. A tracer gets those two, and a plan joins them itself.
struct ClampOp {
  static constexpr OpTraits kTraits = {
      .name = "Clamp", .reads_outputs = {}, .constant = {1, 2}, .of_planner = true};

  void Infer(Rule& rule) const { internal::InferBroadcast(rule); }

  template <class T>
  void Forward(const Kernel<T>& k) const {
    const auto clamp = [low = *k.in(1).data, high = *k.in(2).data](T x) {
      const T raised = x < low ? low : x;
      return raised > high ? high : raised;
    };
    MapElements(k.call(), k.out(), clamp, In<T>{0});
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    const auto slope = [low = *k.in(1).data, high = *k.in(2).data](T dy, T x) {
      return (x < low) | (x > high) ? 0 : dy;
    };
    internal::GiveElements(k, 0, slope, In<T>{0});
  }
};

}  // namespace

Tensor Equal(const Tensor& a, const Tensor& b) { return Compare<std::equal_to<>>(a, b); }
Tensor Equal(const Tensor& a, double b) { return Compare<std::equal_to<>>(a, b); }
Tensor NotEqual(const Tensor& a, const Tensor& b) { return Compare<std::not_equal_to<>>(a, b); }
Tensor NotEqual(const Tensor& a, double b) { return Compare<std::not_equal_to<>>(a, b); }
Tensor Less(const Tensor& a, const Tensor& b) { return Compare<std::less<>>(a, b); }
Tensor Less(const Tensor& a, double b) { return Compare<std::less<>>(a, b); }
Tensor LessEqual(const Tensor& a, const Tensor& b) { return Compare<std::less_equal<>>(a, b); }
Tensor LessEqual(const Tensor& a, double b) { return Compare<std::less_equal<>>(a, b); }
Tensor Greater(const Tensor& a, const Tensor& b) { return Compare<std::greater<>>(a, b); }
Tensor Greater(const Tensor& a, double b) { return Compare<std::greater<>>(a, b); }
Tensor GreaterEqual(const Tensor& a, const Tensor& b) {
  return Compare<std::greater_equal<>>(a, b);
}
Tensor GreaterEqual(const Tensor& a, double b) { return Compare<std::greater_equal<>>(a, b); }

Tensor Where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  return Apply(WhereOp{}, {condition, a, b});
}
Tensor Where(const Tensor& condition, const Tensor& a, double b) {
  return Where(condition, a, ScalarLike(a, b, "Where"));
}
Tensor Where(const Tensor& condition, double a, const Tensor& b) {
  return Where(condition, ScalarLike(b, a, "Where"), b);
}

Tensor Maximum(const Tensor& a, const Tensor& b) { return Apply(ChooseOp<false>{}, {a, b}); }
Tensor Minimum(const Tensor& a, const Tensor& b) { return Apply(ChooseOp<true>{}, {a, b}); }
Tensor Maximum(const Tensor& a, double b) { return Maximum(a, ScalarLike(a, b, "Maximum")); }
Tensor Minimum(const Tensor& a, double b) { return Minimum(a, ScalarLike(a, b, "Minimum")); }

Tensor Clamp(const Tensor& x, double low, double high) {
  internal::Require(low <= high, "Clamp", "the range from ", low, " to ", high, " is empty");
  const Tensor least = ScalarLike(x, low, "Clamp");
  const Tensor most = ScalarLike(x, high, "Clamp");
  if (internal::Tracer::Current() == nullptr && internal::IsFloat(x.dtype()))
    return Apply(ClampOp{}, {x, least, most});
  return Minimum(Maximum(x, least), most);
}

}  // namespace lode
