// The row-wise functions that ONNX has no operator for.
#include <cmath>
#include <numbers>
#include <vector>

#include "lode/serve/onnx/export/writers.h"

namespace lode::internal::onnx_export {
namespace {

using std::numbers::pi;

// `near` where operand 0 is near 0, and `far` elsewhere.
Name NearZero(const Use& u, const Name& near, const Name& far) {
  return u.g("Where", {u.g("Less", {u.g("Abs", {u.in[0]}), u.Number(0.5)}), near, far});
}

// The logarithm is corrected for the rounding of 1 + x.
Name Log1p(const Use& u) {
  const Builder& g = u.g;
  const Name sum = g("Add", {u.in[0], u.Number(1)});
  const Name lost = g("Sub", {u.in[0], g("Sub", {sum, u.Number(1)})});
  const Name log = g("Log", {sum});
  return NearZero(u, g("Add", {log, g("Div", {lost, sum})}), log);
}

// That is 2 t / (1 - t), for t = tanh(x / 2).
Name Expm1(const Use& u) {
  const Builder& g = u.g;
  const Name t = g("Tanh", {g("Mul", {u.in[0], u.Number(0.5)})});
  const Name near = g("Div", {g("Add", {t, t}), g("Sub", {u.Number(1), t})});
  return NearZero(u, near, g("Sub", {g("Exp", u.in), u.Number(1)}));
}

// Stirling's series at z + 4, where z is x or, below 1/2, 1 - x; then the reflection formula.
Name LogGamma(const Use& u) {
  const Builder& g = u.g;
  const Name& x = u.in[0];
  const Name below = g("Less", {x, u.Number(0.5)});
  Name z = g("Where", {below, g("Sub", {u.Number(1), x}), x});
  Name value = u.Number(std::log(2 * pi) / 2);
  for (int i = 0; i < 4; ++i) {
    value = g("Sub", {value, g("Log", {z})});
    z = g("Add", {z, u.Number(1)});
  }
  const Name square = g("Mul", {z, z});
  Name series = u.Number(-1.0 / 1680);
  for (const double term : {1.0 / 1260, -1.0 / 360, 1.0 / 12})
    series = g("Add", {g("Div", {series, square}), u.Number(term)});
  value = g("Add", {value, g("Sub", {g("Div", {series, z}), z})});
  value = g("Add", {value, g("Mul", {g("Sub", {z, u.Number(0.5)}), g("Log", {z})})});
  const Name sine = g("Sin", {g("Mul", {g("Sub", {x, g("Round", {x})}), u.Number(pi)})});
  const Name product = g("Sub", {u.Number(std::log(pi)), g("Log", {g("Abs", {sine})})});
  return g("Where", {below, g("Sub", {product, value}), value});
}

Name Atan2(const Use& u) {
  const Builder& g = u.g;
  const Name up = g("Abs", {u.in[0]});
  const auto is_negative = [&](const Name& x) {  // True for -0 too.
    return g("Less", {g("Add", {x, g("Div", {u.Number(1), x})}), u.Number(0)});
  };
  const Name slope =
      g("Where", {g("Equal", {up, u.Number(0)}), up, g("Div", {up, g("Abs", {u.in[1]})})});
  const Name right = g("Atan", {slope});
  const Name upper = g("Where", {is_negative(u.in[1]), g("Sub", {u.Number(pi), right}), right});
  return g("Where", {is_negative(u.in[0]), g("Neg", {upper}), upper});
}

// Each column meets the other one of its pair. Whole turns are dropped in float64.
Name Rotary(const Use& u) {
  const Builder& g = u.g;
  const int64_t cols = u.type(0).shape[1];
  const int64_t pairs = cols / u.Get("heads") / 2;
  const bool interleaved = u.Get<bool>("interleaved");
  Sizes others(cols);
  std::vector<double> rates(cols);
  for (int64_t c = 0; c < cols; ++c) {
    const bool second = (interleaved ? c : c / pairs) % 2 == 1;
    const int64_t pair = (interleaved ? c / 2 : c) % pairs;
    others[c] = c + (second ? -1 : 1) * (interleaved ? 1 : pairs);
    const double exponent = -static_cast<double>(pair) / static_cast<double>(pairs);
    rates[c] = (second ? 1 : -1) * std::pow(u.Get<double>("base"), exponent) / (2 * pi);
  }
  const Name positions = g.Unsqueeze(g.Cast(u.in[1], DType::kFloat64), 1);
  const Name turns = g("Mul", {positions, g.Constant(Tensor::From<double>(rates))});
  const Name part = g.Cast(g("Sub", {turns, g("Round", {turns})}), u.result().dtype);
  const Name angles = g("Mul", {part, u.Number(2 * pi)});
  const Name swapped = g("Gather", {u.in[0], g.Vector(others)}, {{"axis", 1}});
  return g("Add",
           {g("Mul", {u.in[0], g("Cos", {angles})}), g("Mul", {swapped, g("Sin", {angles})})});
}

// Every expert takes every row, and the route then picks among the results.
Name Routed(const Use& u) {
  const Builder& g = u.g;
  const Shape& weights = u.type(1).shape;
  const int64_t k = u.type(2).shape[1];
  const int64_t each = u.rank(0) == 3 ? k : 1;
  const Name matrix =
      g.Transpose(g.Reshape(u.in[1], {weights[0] * weights[1], weights[2]}), {1, 0});
  const Name all = g.Reshape(g("MatMul", {u.in[0], matrix}), {-1, weights[1]});
  Sizes within(k);
  for (int64_t j = 0; j < k; ++j) within[j] = j % each * weights[0];
  const Name firsts = g("Mul", {g.Range(g.Size(u.in[0])), g.Vector({each * weights[0]})});
  return g("Gather",
           {all, g("Add", {g("Add", {g.Unsqueeze(firsts, 1), g.Vector(within)}), u.in[2]})});
}

Writer Noise(const char* op) {
  return [op](const Use& u) { return u.g(op, {u.in[0]}); };
}

}  // namespace

Writers FunctionWriters() {
  return {
      {"Log1p", Log1p},
      {"Expm1", Expm1},
      {"Rsqrt", [](const Use& u) { return u.g("Div", {u.Number(1), u.g("Sqrt", u.in)}); }},
      {"LogGamma", LogGamma},
      {"Atan2", Atan2},
      {"Rotary", Rotary},
      {"RoutedAffine", NeverEmpty(Routed)},
      {"RandomNormal", Noise("RandomNormalLike")},
      {"RandomUniform", Noise("RandomUniformLike")},
      {"ItemKeys", [](const Use& u) { return u.g.Range(u.g.Size(u.in[0])); }},
  };
}

}  // namespace lode::internal::onnx_export
