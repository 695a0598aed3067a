// The rarer functions over their whole range, and the edges of the small ops.
#include <cmath>
#include <limits>
#include <numbers>
#include <set>

#include "lode/lode.h"
#include "tests/data/files.h"
#include "tests/ops/simd_targets.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();

// Both signs of every magnitude, and the special values.
std::vector<float> EveryKindOfNumber() {
  std::vector<float> all = {0, 0.5, 1, 1.5, 2, 2.5, 3, 1e6, 1e30, kInf, std::nanf("")};
  for (int i = 0; i < 1500; ++i) all.push_back(std::exp2(static_cast<float>(i) / 25 - 35));
  for (size_t i = all.size(); i-- > 0;) all.push_back(-all[i]);
  return all;
}

// Within a few units of the last place; or, near a root, of that of `least`.
void ExpectAccurate(const Tensor& actual, const std::function<double(size_t)>& exact,
                    double least) {
  const std::vector<double> values = Values(actual);
  for (size_t i = 0; i < values.size(); ++i) {
    const double expected = static_cast<float>(exact(i));
    if (values[i] == expected || (std::isnan(values[i]) && std::isnan(expected))) continue;
    ASSERT_NEAR(values[i], expected, 6e-7 * std::max(std::abs(expected), least)) << "element " << i;
  }
}

TEST(Functions, AreAccurateEverywhereOnEveryTarget) {
  struct Twins {
    const char* name;
    std::function<Tensor(const Tensor&)> own;
    std::function<double(double)> exact;
    double least = 1e-31;
  };
  std::vector<Twins> all = {{"Sin", Sin, [](double x) { return std::sin(x); }, 1e-3},
                            {"Cos", Cos, [](double x) { return std::cos(x); }, 1e-3},
                            {"Log1p", Log1p, [](double x) { return std::log1p(x); }},
                            {"Expm1", Expm1, [](double x) { return std::expm1(x); }},
                            {"Erf", Erf, [](double x) { return std::erf(x); }},
                            {"Rsqrt", Rsqrt, [](double x) { return 1 / std::sqrt(x); }},
                            {"LogGamma", LogGamma, [](double x) { return std::lgamma(x); }, 1},
                            {"Floor", Floor, [](double x) { return std::floor(x); }},
                            {"Round", Round, [](double x) { return std::nearbyint(x); }},
                            {"Elu", [](const Tensor& x) { return Elu(x); },
                             [](double x) { return x > 0 ? x : std::expm1(x); }}};
  for (const double power : {-3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 3.0, 0.25, 7.0, -2.75}) {
    all.push_back({"Pow", [power](const Tensor& x) { return Pow(x, power); },
                   [power](double x) { return std::pow(x, power); }});
  }
  const std::vector<float> numbers = EveryKindOfNumber();
  const Tensor x = Tensor::From<float>(numbers);
  std::vector<float> others = numbers;
  std::ranges::rotate(others, others.begin() + 700);
  ForEachSimdTarget([&](bool /*has_fma*/) {
    for (const Twins& twins : all) {
      SCOPED_TRACE(::testing::Message() << twins.name << ", function " << &twins - all.data());
      ExpectAccurate(twins.own(x), [&](size_t i) { return twins.exact(numbers[i]); }, twins.least);
    }
    for (const std::vector<float>& along : {numbers, others}) {
      ExpectAccurate(
          Atan2(x, Tensor::From<float>(along)),
          [&](size_t i) { return std::atan2(double{numbers[i]}, double{along[i]}); }, 1e-31);
    }
  });
}

TEST(IntegerDivision, RoundsTowardsZeroAndRefusesZero) {
  const Tensor a = Tensor::From<int64_t>({7, -7, 7, std::numeric_limits<int64_t>::min()});
  const Tensor b = Tensor::From<int64_t>({2, 2, -2, -1});
  EXPECT_EQ((a / b).ToVector<int64_t>(), (std::vector<int64_t>{3, -3, -3, a.data<int64_t>()[3]}));
  EXPECT_TRUE(Holds(a % b, {1, -1, 1, 0}));
  EXPECT_ERROR(a / (b - 2), "Divide", "zero");
  EXPECT_ERROR(Cast(a, DType::kFloat32) % 2, "int64", "Floor");
}

TEST(Arange, CountsAsPyTorchDoes) {
  EXPECT_EQ(Arange(3).ToVector<int64_t>(), (std::vector<int64_t>{0, 1, 2}));
  EXPECT_EQ(Arange(5, -2, -3).ToVector<int64_t>(), (std::vector<int64_t>{5, 2, -1}));
  EXPECT_EQ(Arange(0, 1, 0.25).ToVector<float>(), (std::vector<float>{0, 0.25, 0.5, 0.75}));
  EXPECT_EQ(Arange(2, 2).size(), 0);
  EXPECT_ERROR(Arange(0, 4, 0), "Arange", "step");
}

TEST(Sort, IsStableAndPutsNaNLastAtAnyLength) {
  for (const int64_t length : {1, 2, 3, 9, 40, 41, 700}) {
    std::vector<float> values = Round(3 * RandomTensor({length}, length)).ToVector<float>();
    values[length / 2] = std::nanf("");
    for (const bool descending : {false, true}) {
      std::vector<int64_t> order = Arange(length).ToVector<int64_t>();
      std::ranges::stable_sort(order, {}, [&](int64_t i) {
        return (descending ? -1 : 1) * (std::isnan(values[i]) ? kInf : values[i]);
      });
      const Tensor x = Tensor::From<float>(values);
      EXPECT_EQ(Sort(x, {.descending = descending}).indices.ToVector<int64_t>(), order);
      order.resize((length + 30) / 31);
      EXPECT_EQ(TopK(x, std::ssize(order), {.largest = descending}).indices.ToVector<int64_t>(),
                order);
    }
  }
}

TEST(Variance, KeepsItsPrecisionBesideALargeMean) {
  const Tensor x = Tensor::From<float>({10'001, 10'002, 10'003}, {1, 3});
  EXPECT_TRUE(Holds(Variance(x, 1), {1}));
  EXPECT_TRUE(Holds(Variance(x, 0), {0, 0, 0}));
}

TEST(SoftLabels, GiveNothingToAClassThatIsRuledOut) {
  const Tensor logits = Tensor::From<float>({0, -kInf, 0}, {1, 3});
  EXPECT_TRUE(
      Holds(CrossEntropy(logits, Tensor::From<float>({0.5, 0, 0.5}, {1, 3})), {std::numbers::ln2}));
  EXPECT_ERROR(CrossEntropy(logits, Tensor::Zeros({1})), "CrossEntropy", "probabilities");
}

TEST(Noise, HasItsDistributionAndFollowsTheRandomState) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    const Tensor like =
        Tensor::Zeros({40'000, 3}, dtype).WithLoD(LoD::FromLengths({{30'000, 10'000}}));
    const Tensor normal = RandomNormal(like);
    EXPECT_EQ(normal.lod(), like.lod());
    EXPECT_TRUE(Holds(Mean(normal, 0), {0, 0, 0}, 0.02));
    EXPECT_TRUE(Holds(Variance(normal, 0), {1, 1, 1}, 0.02));
    EXPECT_TRUE(Holds(Mean(Pow(normal, 4)), {3}, 0.03));
    EXPECT_TRUE(Holds(Mean(normal * Flip(normal), 0), {0, 1, 0}, 0.02));
    EXPECT_TRUE(Holds(Mean(normal * RandomNormal(like)), {0}, 0.02));
    const Tensor uniform = RandomUniform(like);
    EXPECT_TRUE(Holds(Sum(Abs(Floor(uniform))), {0}));
    EXPECT_TRUE(
        Holds(Mean(OneHot(Cast(Reshape(uniform.WithLoD({}), {-1}) * 4, DType::kInt64), 4), 0),
              {0.25, 0.25, 0.25, 0.25}, 0.005));
    EXPECT_TRUE(SameBitsOnAnyThreadCount([&] {
      SetRandomState({.seed = 3});
      return std::vector{RandomNormal(like), RandomUniform(like)};
    }));
  }
  EXPECT_ERROR(RandomNormal(Arange(3)), "RandomNormal", "float32");
}

TEST(Noise, DiffersInEveryRowOfEverySequence) {
  const Tensor like =
      Tensor::Zeros({64}, DType::kFloat64).WithLoD(LoD::FromLengths({std::vector<int64_t>(8, 8)}));
  const auto in_steps = [&](Step& step) { step.Output(RandomUniform(step.Input(like))); };
  for (const Tensor& noise : {RandomUniform(like), DynamicRnn(like.lod(), in_steps).outputs[0]}) {
    const std::vector<double> draws = Values(noise);
    EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), 64);
  }
}

TEST(Pairs, HaveTwoLevelsAndNameABadPosition) {
  const Tensor a = Tensor::From<float>({1, 2, 3}, {3, 1}).WithLoD(LoD::FromLengths({{2, 1}}));
  const Tensor b = Tensor::From<float>({1, 5, 2}, {3, 1}).WithLoD(LoD::FromLengths({{3, 0}}));
  const Tensor scores = SequenceOuterDot(a, b);
  EXPECT_EQ(scores.lod(), LoD::FromLengths({{2, 1}, {3, 3, 0}}));
  EXPECT_TRUE(Holds(scores, {1, 5, 2, 2, 10, 4}));
  EXPECT_TRUE(Holds(SequenceArgmax(scores), {1, 1, -1}));
  EXPECT_TRUE(Holds(SequenceGather(scores, SequenceArgmax(scores)), {5, 10, 0}));
  EXPECT_ERROR(SequenceGather(scores, Tensor::From<int64_t>({0, 3, -1})), "position 3",
               "sequence 1");
}

TEST(RoutedAffine, NamesABadExpertAndFollowsItsWeightsPrecision) {
  const Parameters p;
  const Parameter experts = p.Add("experts", {3, 32, 40}, init::Normal());
  const Tensor x = RandomTensor({2, 40}, 1);
  EXPECT_ERROR(RoutedAffine(x, experts, Tensor::From<int64_t>({0, 3}, {2, 1})), "row 1",
               "expert 3");
  const Tensor route = Tensor::From<int64_t>({2, 2}, {2, 1});
  for (const Precision precision : {Precision::kFloat32, Precision::kBfloat16, Precision::kInt8}) {
    p.SetPrecision(precision);
    const Tensor last = Squeeze(Slice(experts, 2, 3, 0), 0);
    EXPECT_TRUE(SameBits(Squeeze(RoutedAffine(x, experts, route), 1), Affine(x, last)));
  }
  const Function model = Compile(
      p, [&](const Tensor& rows, const Tensor& to) { return RoutedAffine(rows, experts, to); }, x,
      route);
  const Tensor expected = model(x, route);
  Quantize(model);
  ASSERT_OK(model.Save(TempPath("experts")));
  EXPECT_LT(ReadFile(TempPath("experts"))->size(), 2 * experts.shape().elements());
  EXPECT_TRUE(SameBits(LoadFunction(TempPath("experts")).value()(x, route), expected));
}

}  // namespace
}  // namespace lode::testing
