#include <cmath>
#include <map>

#include "lode/lode.h"
#include "tests/data/files.h"
#include "tests/train/lion.h"

namespace lode::testing {
namespace {

using Make = std::function<Optimizer(const Parameters&)>;

const std::map<std::string, Make>& Optimizers() {
  using P = const Parameters&;
  static const std::map<std::string, Make> all = {
      {"sgd", [](P p) { return Sgd(p, {.learning_rate = 0.1}); }},
      {"momentum",
       [](P p) { return Sgd(p, {.learning_rate = 0.1, .momentum = 0.9, .weight_decay = 0.1}); }},
      {"nesterov",
       [](P p) { return Sgd(p, {.learning_rate = 0.1, .momentum = 0.9, .nesterov = true}); }},
      {"adam", [](P p) { return Adam(p, {0.1, 0.8, 0.9, 1e-3, 0.1}); }},
      {"adamw", [](P p) { return AdamW(p, {.learning_rate = 0.1}); }},
      {"adagrad", [](P p) { return Adagrad(p, {.learning_rate = 0.1, .weight_decay = 0.1}); }},
      {"rmsprop", [](P p) { return RmsProp(p); }},
      {"rmsprop_momentum",
       [](P p) { return RmsProp(p, {.alpha = 0.9, .momentum = 0.5, .weight_decay = 0.1}); }},
      // Adam again, with ops.
      {"adam/custom",
       [](P p) {
         const CustomOptimizerOptions options = {
             .learning_rate = 0.1, .weight_decay = 0.1, .state_tensors = 2};
         return CustomOptimizer(p, options, [](ParameterUpdate& u) {
           const Tensor g = u.gradient + u.weight_decay * u.weight;
           u.state = {0.8 * u.state[0] + 0.2 * g, 0.9 * u.state[1] + 0.1 * g * g};
           const Tensor root = Sqrt(u.state[1] / (1 - std::pow(0.9, u.step))) + 1e-3;
           u.weight = u.weight - u.learning_rate / (1 - std::pow(0.8, u.step)) * u.state[0] / root;
         });
       }},
  };
  return all;
}

TensorMap FromPyTorch() {
  return LoadTensors("tests/train/testdata/optimizers.safetensors").value();
}

Gradients GradientOf(const Parameter& parameter, const Tensor& values,
                     const std::vector<int64_t>& rows = {}) {
  Gradients gradients;
  gradients.Set(parameter, {values, rows.empty() ? Tensor() : Tensor::From<int64_t>(rows)});
  return gradients;
}

Tensor Row(const Tensor& x, int64_t row) { return Slice(x, row, row + 1, 0); }

TEST(Optimizer, MatchesPyTorch) {
  const TensorMap expected = FromPyTorch();
  for (const auto& [name, make] : Optimizers()) {
    const Parameters p;
    const Parameter w = p.Add("w", expected.at("start"));
    Optimizer optimizer = make(p);
    for (int i = 0; i < 6; ++i) {
      optimizer.Step(GradientOf(w, Reshape(Row(expected.at("gradients"), i), {37})));
    }
    EXPECT_TRUE(Near(w, expected.at(name.substr(0, name.find('/'))))) << name;
  }
}

TEST(Optimizer, TrainsFloat64) {
  const Parameters p({.dtype = DType::kFloat64});
  const Parameter w = p.Add("w", {3}, init::Zeros());
  Adam(p, {.learning_rate = 0.5}).Step(GradientOf(w, Tensor::From<double>({2, -3, 0})));
  EXPECT_TRUE(Holds(w, {-0.5, 0.5, 0}, 1e-8));
}

TEST(Optimizer, SparseGradientUpdatesOnlyItsRows) {
  for (const auto& [name, make] : Optimizers()) {
    const Tensor start = RandomTensor({4, 5}, 1);
    const Parameters p;
    const Parameters q;
    const Parameter table = p.Add("w", start);
    const Parameter alone = q.Add("w", Row(start, 2));
    Optimizer sparse = make(p);
    Optimizer dense = make(q);
    sparse.Step(GradientOf(table, RandomTensor({2, 5}, 2), {0, 2}));
    dense.Step(GradientOf(alone, Row(RandomTensor({2, 5}, 2), 1)));
    const Tensor first = Row(table, 0);
    sparse.Step(GradientOf(table, RandomTensor({1, 5}, 3), {2}));
    dense.Step(GradientOf(alone, RandomTensor({1, 5}, 3)));
    EXPECT_TRUE(SameBits(table, Concat({first, Row(start, 1), alone, Row(start, 3)}, 0))) << name;
  }
}

TEST(Optimizer, DenseUpdatesMoveTheOtherRowsToo) {
  const Parameters p;
  const Parameter w = p.Add("w", {2, 1}, init::Zeros());
  Sgd sgd(p, {.learning_rate = 1, .momentum = 0.5, .dense_updates = true});
  sgd.Step(GradientOf(w, Tensor::Full({1, 1}, 1), {0}));
  sgd.Step(GradientOf(w, Tensor::Full({1, 1}, 1), {1}));
  EXPECT_TRUE(Holds(w, {-1.5, -1}));
}

TEST(Optimizer, NeverMovesAPinnedRowOrAFrozenParameter) {
  for (const auto& [name, make] : Optimizers()) {
    const Tensor start = RandomTensor({3, 4}, 1);
    const Parameters p;
    const Parameter w = p.Add("w", start);
    w.PinRow(1);
    Optimizer optimizer = make(p);
    const Gradients dense = GradientOf(w, RandomTensor({3, 4}, 2));
    optimizer.Step(dense);
    optimizer.Step(GradientOf(w, RandomTensor({2, 4}, 3), {1, 2}));
    EXPECT_TRUE(SameBits(Row(w, 1), Row(start, 1))) << name;
    EXPECT_FALSE(SameBits(Row(w, 0), Row(start, 0))) << name;
    const Tensor before = w;
    w.SetFrozen(true);
    optimizer.Step(dense);
    EXPECT_TRUE(SameBits(w, before)) << name;
    EXPECT_ERROR(w.PinRow(3), "PinRow", "[3, 4]");
  }
}

TEST(Optimizer, RefusesANonFiniteGradientBeforeAnythingChanges) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    const Parameters p;
    const Parameter good = p.Add("good", {3}, init::Zeros());
    const Parameter big = p.Add("big", {300'001}, init::Zeros());
    std::vector<float> values(300'001, 3e38F);
    values.back() = bad;
    Adam adam(p);
    EXPECT_ERROR(adam.Step(GradientOf(good, Tensor::Full({3}, 1)) +
                           GradientOf(big, Tensor::From<float>(values))),
                 "Adam", "big", "NaN or infinite");
    EXPECT_TRUE(Holds(good, {0, 0, 0}, 0));
    EXPECT_TRUE(adam.ToTensors().empty());
  }
}

TEST(Optimizer, RatesByScopeAndOverTime) {
  const Parameters p;
  Sgd sgd(p, {.learning_rate = 1});
  const Parameter a = (p / "a").Add("w", {}, init::Zeros());
  const Parameter b = (p / "ab").Add("w", {}, init::Zeros());
  sgd.SetRateFactor(p / "a", 0.1);
  sgd.SetLearningRate(2);
  sgd.Step(GradientOf(a, Tensor::Full({}, 1)) + GradientOf(b, Tensor::Full({}, 1)));
  EXPECT_TRUE(Holds(a, {-0.2}));
  EXPECT_TRUE(Holds(b, {-2}));
  EXPECT_ERROR(sgd.SetRateFactor(p / "c", 1), "Sgd", "\"c\"");
  EXPECT_ERROR(sgd.SetLearningRate(-1), "Sgd", "-1");
  EXPECT_ERROR(Adam(p, {.beta2 = 1}), "Adam", "beta2");
  EXPECT_ERROR(Adam(p / "c").Step({}), "Adam", "no parameters");
}

TEST(Optimizer, RateAndDecayOfOneParameter) {
  for (const Make& make : std::vector<Make>{
           [](auto& p) { return Sgd(p, {.learning_rate = 0.1, .weight_decay = 0.5}); },
           [](auto& p) { return AdamW(p, {.learning_rate = 0.1, .weight_decay = 0.5}); },
           [](auto& p) { return Lion(p); }}) {
    const Parameters p;
    Gradients zeros;
    for (const char* name : {"a.w", "a.bias", "b", "c"}) {
      zeros.Set(p.Add(name, Tensor::Full({1}, 1)), {Tensor::Zeros({1})});
    }
    Optimizer first = make(p);
    first.SetWeightDecay(p / "a", 2);
    first.SetWeightDecay(p.Get("a.bias"), 0);
    first.SetRateFactor(p.Get("b"), 3);
    Optimizer second = make(p);
    ASSERT_OK(Checkpoint::Of(first).Restore(second));
    second.Step(zeros);
    EXPECT_TRUE(Holds(Concat({p.Get("a.w"), p.Get("a.bias"), p.Get("b"), p.Get("c")}, 0),
                      {0.8, 1, 0.85, 0.95}));
    EXPECT_ERROR(first.SetWeightDecay(p, -1), "weight decay", "-1");
    EXPECT_ERROR(first.SetRateFactor(Parameter("b", Tensor::Zeros({})), 1), "b is not one of");
  }
}

TEST(CustomOptimizer, AFaultyRuleChangesNothing) {
  const Parameters p;
  const Parameter a = p.Add("a", {2}, init::Zeros());
  const Parameter b = p.Add("b", {2}, init::Zeros());
  const auto step = [&](const std::function<void(ParameterUpdate&)>& fault) {
    CustomOptimizer(p, {.name = "Mine", .state_tensors = 1}, [&](ParameterUpdate& u) {
      u.weight = u.gradient;
      if (u.parameter == b) fault(u);
    }).Step(GradientOf(a, Tensor::Full({2}, 1)) + GradientOf(b, Tensor::Full({2}, 1)));
  };
  EXPECT_ERROR(step([](auto& u) { u.weight = Sum(u.weight); }), "Mine", "of b", "[2]", "[]");
  EXPECT_ERROR(step([](auto& u) { u.state[0] = u.state[0] / 0; }), "Mine", "NaN", "for b");
  EXPECT_ERROR(step([](auto& u) { u.state.clear(); }), "Mine", "state_tensors is 1");
  EXPECT_ERROR(step([](auto&) { throw Error("its own"); }), "its own");
  EXPECT_TRUE(Holds(a, {0, 0}, 0));
  EXPECT_ERROR(CustomOptimizer(p, {}, nullptr), "a rule");
}

TEST(Optimizer, WarnsOnceIfItHasNothingToTrain) {
  const Parameters p;
  p.Add("w", {}, init::Zeros());
  const Gradients others = GradientOf(Parameter("w", Tensor::Zeros({})), Tensor::Full({}, 1));
  Adam adam(p);
  for (const bool first : {true, false}) {
    ::testing::internal::CaptureStderr();
    adam.Step(others);
    const std::string log = ::testing::internal::GetCapturedStderr();
    EXPECT_EQ(log.find("Adam: none of its parameters has a gradient") != std::string::npos, first);
  }
}

TEST(Optimizer, WritesInPlaceUnlessASnapshotIsAlive) {
  const Parameters p;
  const Parameter w = p.Add("w", {1000}, init::Zeros());
  Adam adam(p);
  const Gradients gradients = GradientOf(w, Tensor::Full({1000}, 1));
  const float* place = w.value().data<float>().data();
  adam.Step(gradients);
  const Tensor snapshot = w;
  EXPECT_EQ(snapshot.data<float>().data(), place);
  adam.Step(gradients);
  EXPECT_NEAR(snapshot.data<float>()[0], -1e-3, 1e-8);
  EXPECT_NEAR(w.value().data<float>()[0], -2e-3, 1e-8);
}

TEST(Optimizer, CarriesOnFromItsState) {
  for (const auto& [name, make] : Optimizers()) {
    const Parameters p;
    const Parameter w = p.Add("w", RandomTensor({20}, 1));
    p.Add("unused", RandomTensor({2}, 1));
    Optimizer first = make(p);
    first.Step(GradientOf(w, RandomTensor({20}, 2)));
    const TensorMap state = first.ToTensors();
    const Tensor middle = w;
    first.Step(GradientOf(w, RandomTensor({20}, 3)));
    const Tensor end = w;

    w.Assign(middle);
    Optimizer second = make(p);
    ASSERT_OK(second.Load(state));
    second.Step(GradientOf(w, RandomTensor({20}, 3)));
    EXPECT_TRUE(SameBits(w, end)) << name;
  }
}

TEST(Optimizer, RefusesAStateThatDoesNotFit) {
  const Parameters p;
  const Parameter w = p.Add("w", {2}, init::Zeros());
  Adam adam(p);
  adam.Step(GradientOf(w, Tensor::Full({2}, 1)));
  TensorMap state = adam.ToTensors();
  EXPECT_REFUSED(Sgd(p).Load(state), "Sgd", "kind");
  state["other"] = w;
  EXPECT_REFUSED(adam.Load(state), "unexpected", "other");
  state["w.mean"] = Tensor::Zeros({3});
  EXPECT_REFUSED(adam.Load(state), "w.mean", "[3]", "[2]");
  state.erase("w.mean");
  EXPECT_REFUSED(adam.Load(state), "w.mean");
}

TEST(Optimizer, SameBitsOnAnyThreadCount) {
  const Tensor dense = RandomTensor({1001}, 1);
  const Tensor rows = RandomTensor({3, 9000}, 2);
  EXPECT_TRUE(SameBitsOnAnyThreadCount([&] {
    const Parameters p;
    Gradients gradients = GradientOf(p.Add("table", {5, 9000}, init::Zeros()), rows, {0, 3, 4});
    for (int i = 0; i < 70; ++i) gradients += GradientOf((p / i).Add("w", dense), dense);
    AdamW(p).Step(gradients);
    EXPECT_FALSE(SameBits(p.Get("69.w"), dense));
    return std::vector<Tensor>{p.Get("table"), p.Get("0.w"), p.Get("69.w")};
  }));
}

Tensor Factors(const Schedule& schedule, int64_t steps) {
  std::vector<double> factors(steps);
  for (int64_t i = 0; i < steps; ++i) factors[i] = schedule(i, steps);
  return Tensor::From<double>(factors);
}

TEST(Schedule, Shapes) {
  EXPECT_TRUE(Near(Factors(schedule::Cosine(0.1), 25), FromPyTorch().at("cosine"), 1e-12));
  EXPECT_TRUE(Near(Factors(schedule::OneCycle(), 25), FromPyTorch().at("one_cycle"), 1e-12));
  EXPECT_TRUE(Holds(Factors(schedule::OneCycle(), 1), {1}));
  EXPECT_TRUE(Holds(Factors(schedule::WarmUp(2, schedule::Cosine()), 4), {0.5, 1, 1, 0.5}));
  EXPECT_ERROR(schedule::OneCycle({.rise = 30}), "OneCycle", "30");
}

TEST(Schedule, PlateauCutsAfterItsPatience) {
  Plateau plateau(Better::kLower, {.factor = 0.5, .patience = 1, .floor = 0.2});
  std::vector<double> factors;
  for (const double loss : {5, 5, 4, 4, 6, 4, 4, 3, 3, 3}) {
    plateau.Observe(loss);
    factors.push_back(plateau.factor());
  }
  EXPECT_EQ(factors, (std::vector<double>{1, 1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2}));
}

TEST(Schedule, NaNIsNeverTheBestScore) {
  BestScore best;
  best.Observe(NAN);
  EXPECT_TRUE(best.Observe(-3));
  EXPECT_FALSE(best.Observe(NAN));
  EXPECT_EQ(best.best(), -3);
  EXPECT_EQ(best.stale(), 1);
}

}  // namespace
}  // namespace lode::testing
