// Float32 gradients that are sums of a million equal terms, and should be 1.
#include "lode/lode.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

constexpr int64_t kRows = 1'000'000;
using OfWeight = std::function<Tensor(const Tensor& weight)>;

Tensor Ones(const Shape& shape) { return Tensor::Full(shape, 1); }

// Whether each element of the gradient of the mean of `f`'s rows is 1, on any number of threads.
::testing::AssertionResult HasGradientOne(const Shape& shape, const OfWeight& f) {
  Tensor gradient;
  const ::testing::AssertionResult same = SameBitsOnAnyThreadCount([&] {
    Tape tape;
    const Tensor weight = tape.Watch(Ones(shape));
    gradient = tape.Backward(Sum(f(weight)) / kRows)[weight];
    return std::vector{gradient};
  });
  return same ? Near(gradient, Ones(shape), 0.5e-4) : same;
}

TEST(LongSum, OfAProduct) {
  const Tensor x = Ones({kRows, 2});
  EXPECT_TRUE(HasGradientOne({2, 2}, [&](const Tensor& w) { return MatMul(x, w); }));
  EXPECT_TRUE(HasGradientOne({2, 2}, [&](const Tensor& w) { return Affine(x, w); }));
  EXPECT_TRUE(HasGradientOne({2}, [&](const Tensor& b) { return Affine(x, Ones({2, 2}), b); }));
  EXPECT_TRUE(HasGradientOne({2, 2}, [](const Tensor& w) { return MatMul(w, Ones({2, kRows})); }));
  EXPECT_TRUE(
      HasGradientOne({1, 2, 2}, [](const Tensor& w) { return MatMul(Ones({1, kRows, 2}), w); }));
}

TEST(LongSum, OfManyProductsWithOneWeight) {
  EXPECT_TRUE(HasGradientOne({2, 2}, [](const Tensor& w) {
    Tensor sum = Tensor::Zeros({});
    for (int i = 0; i < 1000; ++i) sum = sum + Sum(MatMul(Ones({kRows / 1000, 2}), w));
    return sum;
  }));
}

TEST(LongSum, OfRowsThatAreTakenOrBroadcast) {
  const Tensor ids = Tensor::Zeros({kRows}, DType::kInt64);
  const Tensor x = Ones({kRows, 2}).WithLoD(LoD::FromLengths({{kRows}}));
  EXPECT_TRUE(HasGradientOne({1, 2}, [&](const Tensor& w) { return Lookup(w, ids); }));
  EXPECT_TRUE(HasGradientOne({1, 2}, [&](const Tensor& w) { return Gather(w, ids); }));
  EXPECT_TRUE(HasGradientOne({1, 2}, [&](const Tensor& w) { return SequenceExpandAs(w, x); }));
  EXPECT_TRUE(HasGradientOne({2}, [&](const Tensor& w) { return x * w; }));
  EXPECT_TRUE(HasGradientOne({2}, [&](const Tensor& w) { return RmsNorm(x, w, {.epsilon = 0}); }));
  EXPECT_TRUE(Holds(IndexAdd(Ones({1, 2}), ids, x / kRows), {2, 2}, 1e-5));
}

TEST(LongSum, OfARecurrence) {
  const Tensor x = Ones({kRows, 1}).WithLoD(LoD::FromLengths({std::vector<int64_t>(100, 10'000)}));
  for (const bool recompute : {false, true}) {
    EXPECT_TRUE(HasGradientOne({1, 1}, [&](const Tensor& w) {
      const auto cell = [&](Step& step) {
        const StepMemory h = step.Memory(1);
        const Tensor next = MatMul(h.previous() * 0 + step.Input(x), w);
        h.Update(next);
        step.Output(next);
      };
      return DynamicRnn(x.lod(), cell, {.recompute = recompute}).outputs[0];
    }));
  }
}

TEST(LongSum, TakesEachTermOnce) {
  // Whole numbers add up exactly. The weights are packed whole, or on the way.
  for (const auto& [rows, inner, cols] : {std::tuple(3, 20'001, 18), {210, 16'400, 17}}) {
    const auto whole = [](const Shape& shape) {
      return Cast(Cast(RandomTensor(shape, 1) * 3, DType::kInt64), DType::kFloat32);
    };
    const Tensor a = whole({rows, inner});
    const Tensor b = whole({inner, cols});
    const Tensor bias = whole({cols});
    const Tensor exact = MatMul(Cast(a, DType::kFloat64), Cast(b, DType::kFloat64));
    EXPECT_TRUE(Holds(MatMul(a, b), Values(exact), 0));
    EXPECT_TRUE(Holds(Affine(a, Transpose(b), bias) - bias, Values(exact), 0));
    Tape tape;
    const Tensor w = tape.Watch(Ones({rows, cols}));
    const Tensor twice = MatMul(Transpose(a), w) + MatMul(Transpose(a), w);
    EXPECT_TRUE(Holds(tape.Backward(twice, b / 2)[w], Values(exact), 0));
  }
}

}  // namespace
}  // namespace lode::testing
