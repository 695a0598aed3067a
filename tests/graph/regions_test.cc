// Compiled functions on batches that are large enough to run in tiles, against their own code.
#include <gmock/gmock.h>

#include "lode/lode.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using Stage = std::function<Tensor(const Tensor&)>;

// Made of other ops, and known nowhere else.
struct NoisyGate {
  static constexpr OpTraits kTraits = {.name = "NoisyGate"};
  Tensor Compose(absl::Span<const Tensor> x) const { return Dropout(x[0], 0.3) * Sigmoid(x[0]); }
};

// It keeps the width and the lengths.
Stage RandomStage(const Parameters& p, int64_t width, Random random) {
  const int64_t size = 1 + random.Below(1, 4);
  const Parameter gain = p.Add("gain", {width}, init::Normal());
  const Linear linear(p / "linear", width, width);
  switch (random.Below(0, 14)) {
    case 0:
      return [=](const Tensor& x) { return x + Tanh(linear(x)) * Sigmoid(x); };
    case 1:
      return [conv = Convolution(p / "conv", width, 2 * width, size,
                                 {.causal = true, .dilation = 1 + random.Below(2, 300)})](
                 const Tensor& x) {
        const std::vector<Tensor> half = Split(conv(x), 2);
        return x + Tanh(half[0]) * Sigmoid(half[1]);
      };
    case 2:
      return Convolution(p / "conv", width, width, size,
                         {.groups = random.Below(2, 2) == 0 ? 1 : width});
    case 3:
      return [=](const Tensor& x) { return LayerNorm(x, gain) - 0.5 * x; };
    case 4:
      return [](const Tensor& x) { return Dropout(Gelu(x), 0.2); };
    case 5:
      return [=](const Tensor& x) { return (x - gain) / (1 + x * x); };
    case 6:
      return [](const Tensor& x) { return x * Sigmoid(Mean(x, 1, {.keep_axis = true})); };
    case 7:
      return [=](const Tensor& x) {
        const Tensor both = Concat({Silu(x), linear(x)});
        return Slice(both, 1, width + 1) * Relu(Slice(both, 0, width)) - x;
      };
    case 8:
      return [](const Tensor& x) { return x - Mean(x); };
    case 9:
      return [=](const Tensor& x) { return Einsum("bi,ij->bj", Softmax(x), linear.weight()) + x; };
    case 10:
      return [](const Tensor& x) { return Where(Greater(x, 0), x, Detach(x) * Exp(Tanh(x))); };
    case 11:
      return [](const Tensor& x) {
        return Apply(NoisyGate{}, {x}) + Dropout(x, 0.1, {.per_sequence = true});
      };
    case 12:
      return
          [=](const Tensor& x) { return GroupNorm(x, 1, gain).WithLoD({}).WithLoD(x.lod()) + x; };
    default:
      return [=](const Tensor& x) { return linear(linear(x)) * gain; };
  }
}

// The results outside training and in it, and then the gradients.
std::vector<Tensor> ResultsAndGradients(const Parameters& p, const Stage& model, const Tensor& x) {
  SetRandomState({.seed = 3});
  std::vector<Tensor> all = {model(x)};
  Tape tape;
  const Tensor watched = tape.Watch(x);
  all.push_back(model(watched));
  const Gradients gradients = tape.Backward(all[1], RandomTensor(x.shape(), 9, x.dtype()));
  all.push_back(gradients[watched]);
  for (const Parameter& parameter : p.All()) all.push_back(gradients[parameter] / 100);
  return all;
}

TEST(Regions, KeepTheBitsOfTheCodeAndItsGradientsOnAnyThreadCount) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    const Random random(seed);
    const DType dtype = seed % 2 == 0 ? DType::kFloat32 : DType::kFloat64;
    const Parameters p({.seed = seed, .dtype = dtype});
    const int64_t width = std::array{1, 3, 16, 24, 70}[random.Below(0, 5)];
    std::vector<Stage> stages(1 + random.Below(1, 5));
    for (size_t i = 0; i < stages.size(); ++i)
      stages[i] = RandomStage(p / i, width, random.Split(i));
    const Stage code = [&](Tensor x) {
      for (const Stage& stage : stages) x = stage(x);
      return x;
    };
    const LoD lod = LoD::FromLengths({{random.Below(2, 900), 0, 300, random.Below(3, 5)}});
    const Tensor x = RandomTensor({lod.rows(), width}, seed, dtype).WithLoD(lod);
    const Function function = Compile(p, code, x);
    const std::vector<Tensor> expected = ResultsAndGradients(p, code, x);
    const std::vector<Tensor> actual = ResultsAndGradients(p, function, x);
    for (const int i : {0, 1}) {
      EXPECT_TRUE(SameBits(actual[i], expected[i])) << i;
      EXPECT_EQ(actual[i].lod(), lod);
    }
    ExpectNear(actual, expected, dtype == DType::kFloat32 ? 2e-3 : 1e-10);
    EXPECT_TRUE(SameBitsOnAnyThreadCount([&] { return ResultsAndGradients(p, function, x); }));
  }
}

TEST(Regions, AreOneEntryOfTheTape) {
  const Parameters p;
  const Linear layer(p, 4, 4);
  const Tensor x = RandomTensor({1000, 4}, 1);
  const Function f = Compile(p, [&](const Tensor& x) { return x + Tanh(layer(x)); }, x);
  const auto recorded = [&](const Tensor& rows) {
    const Tape tape;
    f(rows);
    return tape.Explain().Text();
  };
  EXPECT_THAT(recorded(x), ::testing::Not(::testing::HasSubstr("Tanh")));
  EXPECT_THAT(recorded(Slice(x, 0, 10, 0)), ::testing::HasSubstr("Tanh"));
}

TEST(Regions, BroadcastAndRefuseAsTheCodeDoes) {
  const auto code = [](const Tensor& x, const Tensor& y) { return Tanh(x) * Exp(y); };
  const Tensor x = RandomTensor({1000, 4}, 1);
  const Function f = Compile({}, code, x, x);
  const Tensor row = RandomTensor({1, 4}, 2);
  EXPECT_TRUE(SameBits(f(x, row), code(x, row)));
  EXPECT_ERROR(f(x, RandomTensor({999, 4}, 2)), "Multiply", "[999, 4]");

  std::vector<float> values(1000, 1);
  values[700] = -1;
  const Tensor bad = Tensor::From<float>(values);
  const Function ids =
      Compile({}, [](const Tensor& x) { return Cast(Log(x), DType::kInt64); }, bad);
  EXPECT_ERROR(ids(bad), "Cast", "row 700");
  const Tape tape({.check_finite = true});
  EXPECT_ERROR(ids(bad), "Log", "row 700");
}

}  // namespace
}  // namespace lode::testing
