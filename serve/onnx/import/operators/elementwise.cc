// The operators that work element by element. A boolean is an int64 of 0 or 1.
#include <cmath>
#include <numeric>

#include "lode/lode.h"
#include "lode/serve/onnx/import/moves.h"
#include "lode/serve/onnx/import/operators/operators.h"

namespace lode::internal::onnx_import {
namespace {

using Binary = Tensor (*)(const Tensor&, const Tensor&);

// `formula` takes the tensor, and the node too if it has attributes.
template <class Formula>
Operator Unary(Formula formula) {
  return One([formula](const Use& u) {
    const Value x = u.In(0);
    if constexpr (std::invocable<Formula, const Tensor&>) {
      return x.With(formula(x.data));
    } else {
      return x.With(formula(x.data, u));
    }
  });
}

// Of any number of operands.
Operator Folded(Binary function) {
  return One([function](const Use& u) {
    Value result = u.In(0);
    for (int i = 1; i < u.count(); ++i) result = Map(result, u.In(i), function);
    return result;
  });
}

Tensor Magnitude(const Tensor& x) { return IsFloat(x.dtype()) ? Abs(x) : x * Sign(x); }
Tensor Rectified(const Tensor& x) { return IsFloat(x.dtype()) ? Relu(x) : Maximum(x, 0); }

Tensor HardSigmoid(const Tensor& x, double slope, double offset) {
  return Clamp(slope * x + offset, 0, 1);
}

Tensor Converted(const Tensor& x, DType dtype) { return x.dtype() == dtype ? x : Cast(x, dtype); }

Item CastTo(const Use& u, int64_t element) {
  if (element == onnx::TensorProto::BOOL)
    return Unary([](const Tensor& x) { return NotEqual(x, 0); })(u)[0];
  const DType dtype = DTypeOf(element);
  if (const auto* weight = u.As<Initializer>(0);
      weight != nullptr && weight->value.dtype() == dtype)
    return *weight;
  const Value x = u.In(0);
  return x.dtype() == dtype ? x : x.With(Cast(x.data, dtype));
}

Value Power(const Use& u) {
  const Value x = u.In(0);
  const DType wide = IsFloat(x.dtype()) ? x.dtype() : DType::kFloat64;
  const auto back = [&](const Tensor& y) { return Converted(y, x.dtype()); };
  const Value* known = KnownIn(u.Given(1));
  if (known != nullptr && ProductOf(known->dims) == 1) {
    const double exponent = u.NumberAt(1);
    const Tensor y = exponent == 2 ? x.data * x.data : back(Pow(Converted(x.data, wide), exponent));
    return WithRank(x.With(y), std::max(x.rank(), known->rank()));
  }
  return Map({x, u.In(1)}, [&](const std::vector<Tensor>& both) {
    return back(Pow(Converted(both[0], wide), Converted(both[1], wide)));
  });
}

Value Clipped(const Use& u) {
  Value x = u.In(0);
  for (const int i : {1, 2}) {
    const char* name = i == 1 ? "min" : "max";
    if (!u.Has(i) && u.Find(name) == nullptr) continue;
    const Value bound = !u.Has(i) ? Value::Number(u.Float(name, 0), x.dtype())
                        : KnownIn(u.Given(i)) != nullptr ? Reshaped(u.Known(i), {})
                                                         : u.In(i);
    x = Map(x, bound, i == 1 ? Binary(Maximum) : Binary(Minimum));
  }
  return x;
}

Value Remainder(const Use& u) {
  const bool like_c = u.Int("fmod", 0) == 1;
  return Map({u.In(0), u.In(1)}, [&](const std::vector<Tensor>& x) {
    if (IsFloat(x[0].dtype())) {
      const Tensor quotient = x[0] / x[1];
      return x[0] - Sign(quotient) * Floor(Abs(quotient)) * x[1];
    }
    const Tensor rest = x[0] % x[1];
    return like_c ? rest : rest + Less(Sign(rest) * Sign(x[1]), 0) * x[1];
  });
}

Tensor Infinite(const Tensor& x, const Use& u) {
  return Equal(x, INFINITY) * static_cast<double>(u.Int("detect_positive", 1) != 0) +
         Equal(x, -INFINITY) * static_cast<double>(u.Int("detect_negative", 1) != 0);
}

Items Dropped(const Use& u) {
  Needs(!u.Has(2) || u.NumberAt(2) == 0 || (u.Has(1) && u.NumberAt(1) == 0),
        "it is in training mode; export the model for inference");
  if (!u.Gives(1)) return {u.Given(0)};
  return {u.Given(0), Filled(ShapeOfItem(u.Given(0)), Tensor::Full({}, 1, DType::kInt64))};
}

Operator Noise(Tensor (*draw)(const Tensor&), bool uniform) {
  return One([=](const Use& u) {
    const Value like = WithRows(u.In(0), u.scope.like());
    const DType dtype = u.Find("dtype") != nullptr ? DTypeOf(u.Int("dtype")) : like.dtype();
    const double shift = u.Float(uniform ? "low" : "mean", 0);
    const double scale = uniform ? u.Float("high", 1) - shift : u.Float("scale", 1);
    return like.With(draw(Converted(like.data, dtype)) * scale + shift);
  });
}

const Operators& PureOperators() {
  static const Operators kAll = {
      {"Add", Folded(lode::operator+)},
      {"Sum", Folded(lode::operator+)},
      {"Sub", Folded(lode::operator-)},
      {"Mul", Folded(lode::operator*)},
      {"Div", Folded(lode::operator/)},
      {"Max", Folded(Maximum)},
      {"Min", Folded(Minimum)},
      {"Equal", Folded(Equal)},
      {"Less", Folded(Less)},
      {"LessOrEqual", Folded(LessEqual)},
      {"Greater", Folded(Greater)},
      {"GreaterOrEqual", Folded(GreaterEqual)},
      {"And", Folded(Minimum)},
      {"Or", Folded(Maximum)},
      {"Xor", Folded(NotEqual)},
      {"Mean", One([](const Use& u) {
         const Value sum = std::get<Value>(Folded(lode::operator+)(u)[0]);
         return sum.With(sum.data / u.count());
       })},
      {"Pow", One(Power)},
      {"Mod", One(Remainder)},
      {"Clip", One(Clipped)},
      {"Where", One([](const Use& u) { return Chosen(u.In(0), u.In(1), u.In(2)); })},
      {"PRelu", One([](const Use& u) {
         return Map(u.In(0), u.In(1), [](const Tensor& x, const Tensor& slope) {
           return Relu(x) + slope * Minimum(x, 0);
         });
       })},
      {"Cast", One([](const Use& u) { return CastTo(u, u.Int("to")); })},

      {"Abs", Unary(Magnitude)},
      {"Cos", Unary(Cos)},
      {"Erf", Unary(Erf)},
      {"Exp", Unary(Exp)},
      {"Floor", Unary(Floor)},
      {"Log", Unary(Log)},
      {"Relu", Unary(Rectified)},
      {"Round", Unary(Round)},
      {"Sigmoid", Unary(Sigmoid)},
      {"Sign", Unary(Sign)},
      {"Sin", Unary(Sin)},
      {"Softplus", Unary(Softplus)},
      {"Sqrt", Unary(Sqrt)},
      {"Tanh", Unary(Tanh)},
      {"Neg", Unary([](const Tensor& x) { return -x; })},
      {"Not", Unary([](const Tensor& x) { return Equal(x, 0); })},
      {"IsNaN", Unary([](const Tensor& x) { return NotEqual(x, x); })},
      {"IsInf", Unary(Infinite)},
      {"Ceil", Unary([](const Tensor& x) { return -Floor(-x); })},
      {"Reciprocal", Unary([](const Tensor& x) { return 1 / x; })},
      {"Tan", Unary([](const Tensor& x) { return Sin(x) / Cos(x); })},
      {"Atan", Unary([](const Tensor& x) { return Atan2(x, Tensor::Full({}, 1, x.dtype())); })},
      {"Sinh", Unary([](const Tensor& x) { return (Expm1(x) - Expm1(-x)) / 2; })},
      {"Cosh", Unary([](const Tensor& x) { return (Exp(x) + Exp(-x)) / 2; })},
      {"Softsign", Unary([](const Tensor& x) { return x / (1 + Abs(x)); })},
      {"Mish", Unary([](const Tensor& x) { return x * Tanh(Softplus(x)); })},
      {"HardSwish", Unary([](const Tensor& x) { return x * HardSigmoid(x, 1.0 / 6, 0.5); })},
      {"HardSigmoid", Unary([](const Tensor& x, const Use& u) {
         return HardSigmoid(x, u.Float("alpha", 0.2), u.Float("beta", 0.5));
       })},
      {"LeakyRelu",
       Unary([](const Tensor& x, const Use& u) { return LeakyRelu(x, u.Float("alpha", 0.01)); })},
      {"Elu", Unary([](const Tensor& x, const Use& u) { return Elu(x, u.Float("alpha", 1)); })},
      {"Celu", Unary([](const Tensor& x, const Use& u) {
         return u.Float("alpha", 1) * Elu(x / u.Float("alpha", 1));
       })},
      {"Selu", Unary([](const Tensor& x, const Use& u) {
         return u.Float("gamma", 1.0507009873554805) * Elu(x, u.Float("alpha", 1.6732632423543772));
       })},
      {"ThresholdedRelu", Unary([](const Tensor& x, const Use& u) {
         return Where(Greater(x, u.Float("alpha", 1)), x, 0);
       })},
      {"Gelu", Unary([](const Tensor& x, const Use& u) {
         return u.String("approximate", "none") == "tanh" ? GeluTanh(x) : Gelu(x);
       })},
  };
  return kAll;
}

}  // namespace

bool IsElementwise(std::string_view op) { return PureOperators().contains(op); }

Operators ElementwiseOperators() {
  Operators all = {
      {"Identity", One([](const Use& u) { return u.Given(0); })},
      {"Dropout", Dropped},
      {"CastLike", One([](const Use& u) {
         const Value* known = KnownIn(u.Given(1));
         const Value x = u.In(0);
         return x.With(Converted(x.data, known != nullptr ? known->dtype() : u.In(1).dtype()));
       })},
      {"RandomNormalLike", Noise(RandomNormal, /*uniform=*/false)},
      {"RandomUniformLike", Noise(RandomUniform, /*uniform=*/true)},
  };
  all.insert(PureOperators().begin(), PureOperators().end());
  return all;
}

}  // namespace lode::internal::onnx_import
