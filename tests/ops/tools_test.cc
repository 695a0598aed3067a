// Ops of a user's own, made of lode/ops/kernel/tools.h, against the same in built-in ops.
#include "lode/ops/kernel/tools.h"

#include <cmath>

#include "lode/lode.h"
#include "tests/ops/cases.h"

namespace lode::testing {
namespace {

using Tensors = std::vector<Tensor>;
using kernel::In;

struct Hypot {
  static constexpr OpTraits kTraits = {.name = "Hypot", .reads_outputs = {}};
  void Infer(Rule& rule) const {
    rule.Takes(2, 2);
    rule.SameDType({0, 1});
    kernel::InferBroadcast(rule);
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    kernel::MapElements(
        k.call(), k.out(), [](T a, T b) { return std::hypot(a, b); }, In<T>{0}, In<T>{1});
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    for (const int i : {0, 1}) {
      kernel::GiveElements(
          k, i, [](T dy, T own, T other) { return dy * own / std::hypot(own, other); }, In<T>{i},
          In<T>{1 - i});
    }
  }
  Tensor Tangent(const Tangents& t) const {
    return (t.in(0) * t.din(0) + t.in(1) * t.din(1)) / t.out();
  }
};

// tanh(x w + b).
struct Dense {
  static constexpr OpTraits kTraits = {.name = "Dense"};
  void Infer(Rule& rule) const {
    rule.SameDType(Operands::All());
    rule.Output({rule.shape(0)[0], rule.shape(1)[1]}, rule.Rowwise({0}));
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    kernel::Multiply<T>(k.in(0), {k.in(1)}, {k.in(2).data, 0}, k.out());
    kernel::Map<T>(kernel::Unary::kTanh, k.out(), k.out());
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    const View<const T> dy = k.dout();
    const Scratch<T> room(dy.size());
    const View<T> inner = {room.data(), dy.rows, dy.cols, dy.cols};
    kernel::MapGradient<T>(kernel::Unary::kTanh, k.out(), dy, {inner, Request::kWrite});
    if (const GradientView<T> dx = k.din(0))
      kernel::Multiply<T>(inner, {k.in(1), true}, dx.add() ? View<T>(dx) : View<T>(), dx);
    if (k.din(1)) kernel::MultiplyTransposed<T>(k.in(0), inner, k.din(1), k.din(1).add());
    if (k.din(2)) kernel::SumRows<T>(inner, k.din(2).data, k.din(2).add());
  }
};

Tensor Own(const Tensors& t) { return Apply(Hypot{}, {Apply(Dense{}, t), t[2]}); }
Tensor BuiltIn(const Tensors& t) {
  return Sqrt(Pow(Tanh(MatMul(t[0], t[1]) + t[2]), 2) + t[2] * t[2]);
}

Tensors Inputs(const LoD& lod, int64_t width, DType dtype) {
  return {RandomTensor({lod.rows(), width}, 1, dtype).WithLoD(lod),
          RandomTensor({width, width}, 2, dtype) / std::sqrt(width),
          RandomTensor({width}, 3, dtype)};
}

TEST(KernelTools, GiveTrueDerivatives) {
  const GradientCheck check = CheckGradient(Own, Inputs(RandomLoD(1, 3, 4, 1), 3, DType::kFloat64));
  EXPECT_TRUE(check) << check.message;
  const GradientCheck stretched = CheckGradient(
      [](const Tensors& t) { return Apply(Hypot{}, t); },
      {RandomTensor({2, 1, 3}, 1, DType::kFloat64), RandomTensor({4, 1}, 2, DType::kFloat64)},
      {.tangents = true, .second_derivatives = true});
  EXPECT_TRUE(stretched) << stretched.message;
}

TEST(KernelTools, WorkInALoopOnAnyThreadCount) {
  const Tensors inputs = Inputs(RandomLoD(1, 60, 12, 1), 70, DType::kFloat32);
  const auto run = [&](Tensor (*cell)(const Tensors&)) {
    const auto loop = [&](const Tensors& t) {
      const auto function = [&](Step& step) {
        const StepMemory h = step.Memory(70);
        h.Update(cell({h.previous() * step.Input(t[0]), t[1], t[2]}));
      };
      return DynamicRnn(t[0].lod(), function).finals[0];
    };
    return ValueAndGradients(loop, inputs);
  };
  const Tensors actual = run(Own);
  const Tensors expected = run(BuiltIn);
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(Near(actual[i], expected[i], 1e-3)) << i;
  EXPECT_TRUE(SameBitsOnAnyThreadCount([&] { return run(Own); }));
}

}  // namespace
}  // namespace lode::testing
