#include "lode/lode.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using Tensors = std::vector<Tensor>;

// Tanh(x w), with its true gradient by hand.
Tensor Layer(const Tensor& x, const Tensor& w) {
  return WithGradient(Tanh(MatMul(x, w)), {x, w},
                      [](const Tensor& gradient, const Tensor& value, const Tensors& inputs) {
                        const Tensor inner = (gradient * (1 - value * value)).WithLoD({});
                        return Tensors{Affine(inner, inputs[1]),
                                       MatMul(Transpose(inputs[0].WithLoD({})), inner)};
                      });
}

TEST(WithGradient, ReplacesTheGradientAndKeepsTheValue) {
  const Tensor values = Ragged<float>({{1, -2}, {3}});
  Tape tape;
  const Tensor x = tape.Watch(values);
  const Tensor other = tape.Watch(values);
  const Tensor y =
      WithGradient(x * other, {x, other, x}, [&](const Tensor& gradient, auto&, auto&) {
        EXPECT_EQ(gradient.lod(), values.lod());
        return Tensors{gradient, {}, gradient * 10};
      });
  EXPECT_TRUE(Near(y, values * values, 0));
  const Gradients gradients = tape.Backward(Sum(y * values + x));
  EXPECT_TRUE(Holds(gradients[x], {12, -21, 34}));
  EXPECT_TRUE(Holds(gradients[other], {0, 0, 0}));
}

TEST(WithGradient, WorksBeforeInAndAfterTheLoopOfAStep) {
  const LoD lod = RandomLoD(1, 140, 35, 1);
  const Tensor input = RandomTensor({lod.rows(), 3}, 1, DType::kFloat64).WithLoD(lod);
  const Parameter w("w", RandomTensor({3, 3}, 2, DType::kFloat64) / 3);
  const auto gradients = [&](bool by_hand, const RnnOptions& options) {
    const auto layer = [&](const Tensor& x) { return by_hand ? Layer(x, w) : Tanh(MatMul(x, w)); };
    Tape tape;
    const Tensor x = tape.Watch(input);
    const auto cell = [&](Step& step) {
      const StepMemory h = step.Memory(3);
      const Tensor next = layer(layer(step.Input(x)) + h.previous());
      h.Update(next);
      step.Output(layer(next));
    };
    const Gradients all = tape.Backward(Sum(DynamicRnn(lod, cell, options).outputs[0]));
    return Tensors{all[x], all[w]};
  };
  const Tensors expected = gradients(false, {});
  for (const RnnOptions& options :
       {RnnOptions{}, {.executor = Executor::kStepwise}, {.recompute = true}}) {
    const Tensors found = gradients(true, options);
    for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(Near(found[i], expected[i], 1e-10));
  }
  EXPECT_TRUE(SameBitsOnAnyThreadCount([&] { return gradients(true, {}); }));
}

TEST(WithGradient, LeavesAStepFitForAStream) {
  const Tensor w = Tensor::Full({1, 1}, 2);
  Stream stream({1}, [&](Step& step, const Tensor& x) { step.Output(Layer(x, w)); });
  stream.Push<float>({0.25F});
  EXPECT_NEAR(stream.output<float>()[0], 0.462117, 1e-6);
}

TEST(WithGradient, Misuse) {
  const auto backward = [](const Tensors& given) {
    Tape tape;
    const Tensor x = tape.Watch(Tensor::Zeros({2}));
    tape.Backward(WithGradient(Sum(x), {x}, [&](auto&&...) { return given; }));
  };
  EXPECT_ERROR(backward({}), "WithGradient", "0 gradients for 1 inputs");
  EXPECT_ERROR(backward({Tensor::Zeros({3})}), "WithGradient", "input 0", "[2]", "[3]");
  EXPECT_ERROR(WithGradient(Tensor::Zeros({}), {}, nullptr), "WithGradient", "empty");
  EXPECT_ERROR(WithGradient(Tensor::From<int64_t>({1}), {}, [](auto&&...) { return Tensors(); }),
               "WithGradient", "int64");
}

}  // namespace
}  // namespace lode::testing
