// `Grad` and `Jvp`, against PyTorch, finite differences and the tape.
#include <array>
#include <cmath>
#include <numbers>

#include "lode/lode.h"
#include "tests/data/files.h"
#include "tests/graph/reloaded.h"

namespace lode::testing {
namespace {

using Tensors = std::vector<Tensor>;
using OfOne = std::function<Tensor(const Tensor&)>;
constexpr DType kFloat64 = DType::kFloat64;
const GradientCheckOptions kAll = {.tolerance = 1e-5, .tangents = true, .second_derivatives = true};

Tensor PreciseRows(const LoD& lod, int64_t width, uint64_t seed = 1, DType dtype = kFloat64) {
  return RandomTensor({lod.rows(), width}, seed, dtype).WithLoD(lod);
}

OfOne Backwards(const OfOne& f) {
  return [f](const Tensor& x) { return Grad(f, x); };
}
OfOne Forwards(const OfOne& f) {
  return [f](const Tensor& x) { return Jvp(f, x, 0 * x + 1).tangent; };
}

Tensor EachStep(const OfOne& f, const Tensor& x) {
  return DynamicRnn(x.lod(), [&](Step& step) { step.Output(f(step.Input(x))); }).outputs[0];
}

TEST(Derivatives, AreRightToTheFourthOrderInAnyMixOfModes) {
  const Tensor x = Ragged<double>({{0.3, -1}, {}, {2}});
  for (int order = 1; order <= 4; ++order) {
    // The imaginary part of e^((1 + i) x).
    const Tensor expected =
        std::pow(2, order / 2.0) * Exp(x) * Sin(x + order * std::numbers::pi / 4);
    for (int modes = 0; modes < 1 << order; ++modes) {
      OfOne f = [](const Tensor& y) { return Exp(y) * Sin(y); };
      for (int i = 0; i < order; ++i) f = (modes >> i & 1) != 0 ? Forwards(f) : Backwards(f);
      EXPECT_TRUE(Near(f(x), expected, 1e-12)) << order << ", " << modes;
      EXPECT_TRUE(Near(EachStep(f, x), expected, 1e-12)) << order << ", " << modes;
    }
  }
}

TEST(Derivatives, KeepTheVariablesOfNestedCallsApart) {
  const Tensor x = Ragged<double>({{2, 5}});
  for (const auto outer : {Backwards, Forwards}) {
    for (const auto inner : {Backwards, Forwards}) {
      const OfOne sum = outer(
          [&](const Tensor& a) { return a * inner([&](const Tensor& b) { return a + b; })(a); });
      const OfOne product = outer(
          [&](const Tensor& a) { return a * inner([&](const Tensor& b) { return a * b; })(a); });
      EXPECT_TRUE(Holds(sum(x), {1, 1}));
      EXPECT_TRUE(Holds(EachStep(sum, x), {1, 1}));
      EXPECT_TRUE(Holds(product(x), {4, 10}));
      EXPECT_TRUE(Holds(EachStep(product, x), {4, 10}));
    }
  }
}

TEST(Derivatives, AreZerosOfTheRightShapeWhereNothingDepends) {
  const Tensor x = PreciseRows(LoD::FromLengths({{2, 1}}), 2);
  const Tensor zeros = 0 * Abs(x);
  for (const OfOne& f : {OfOne(Detach), OfOne([&](const Tensor&) { return x; })}) {
    EXPECT_TRUE(Near(Grad(f, x), zeros));
    EXPECT_TRUE(Near(Jvp(f, x, x).tangent, zeros));
    EXPECT_TRUE(Near(EachStep(Backwards(f), x), zeros));
  }
  EXPECT_TRUE(Near(Hvp([](const Tensor& y) { return 2 * y; }, x, x), zeros));
  EXPECT_TRUE(Near(Grad([](const Tensor& y) { return y; }, x), zeros + 1));
  const Tensor none = PreciseRows(LoD::FromLengths({{0, 0}}), 2);
  EXPECT_TRUE(Near(Hvp(Tanh, none, none), none));
}

TEST(Derivatives, TakeSeveralTensorsAndLetTheFunctionReadThem) {
  const Tensor a = Tensor::From<double>({1, 2});
  const Tensor b = Tensor::From<double>({3, 5});
  const auto f = [](const Tensors& x) {
    return x[0].data<double>()[0] > 0 ? x[0] * x[0] * x[1] : x[1];
  };
  const Tensors gradients = Grad(f, {a, b});
  EXPECT_TRUE(Holds(gradients[0], {6, 20}));
  EXPECT_TRUE(Holds(gradients[1], {1, 4}));
  EXPECT_TRUE(Holds(Grad(f, {-a, b})[1], {1, 1}));
  EXPECT_TRUE(Holds(Jvp(f, {a, b}, {Tensor(), b}).tangent, {3, 20}));
  const Tensors products = Hvp(f, {a, b}, {a, b});
  EXPECT_TRUE(Holds(products[0], {12, 40}));
  EXPECT_TRUE(Holds(products[1], {2, 8}));
  // Only one variable of the gradient moves.
  const Dual dual = Jvp([&](const Tensor& y) { return Grad(f, {a, y})[0]; }, b, b);
  EXPECT_TRUE(Holds(dual.value, {6, 20}));
  EXPECT_TRUE(Holds(dual.tangent, {6, 20}));
}

class BiLstm : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_OK(p_.Load(file_, {.prefix = "model"})); }

  TensorMap Scope(const std::string& scope) const {
    TensorMap own = p_.ToTensors();
    for (auto& [name, tensor] : own) tensor = file_.at(scope + '.' + name);
    return own;
  }
  void ExpectPyTorch(const Tensor& actual, const std::string& name) const {
    EXPECT_TRUE(Near(actual, file_.at(name).WithLoD(lod_), 1e-10)) << name;
  }
  void ExpectPyTorch(const TensorMap& actual, const std::string& scope) const {
    for (const auto& [name, expected] : Scope(scope))
      EXPECT_TRUE(Near(actual.at(name), expected, 1e-10)) << scope << '.' << name;
  }
  Tensor Penalty(const Tensor& x) const { return Mean(Pow(EuclideanNorm(Grad(f_, x)) - 1, 2)); }

  const TensorMap file_ = LoadTensors("tests/graph/testdata/derivatives.safetensors").value();
  const LoD lod_ = LoD::FromLengths({{3, 6, 1, 5}});
  const Tensor x_ = file_.at("x").WithLoD(lod_);
  const Tensor v_ = file_.at("v");
  const Parameters p_{{.dtype = kFloat64}};
  const Lstm lstm_{p_ / "lstm", 3, 4, {.layers = 2, .bidirectional = true}};
  const Linear out_{p_ / "out", 8, 2};
  const OfOne f_ = [&](const Tensor& x) { return Sin(3 * out_(lstm_(x).output)); };
};

TEST_F(BiLstm, HasPyTorchsTangentsAndGradient) {
  const Dual dual = Jvp(f_, x_, v_);
  ExpectPyTorch(dual.value, "y");
  ExpectPyTorch(dual.tangent, "tangent");
  ExpectPyTorch(Jvp([&] { return f_(x_); }, p_, Scope("move")).tangent, "tangent_of_weights");
  ExpectPyTorch(Grad(f_, x_), "gradient");
}

TEST_F(BiLstm, HasPyTorchsSecondAndThirdDerivatives) {
  ExpectPyTorch(Hvp(f_, x_, v_), "hvp");
  const Dual dual = Jvp(Backwards(f_), x_, v_);
  ExpectPyTorch(dual.value, "gradient");
  ExpectPyTorch(dual.tangent, "hvp");
  const OfOne slope = [&](const Tensor& x) { return Grad(f_, x) * v_; };
  ExpectPyTorch(Grad(slope, x_), "hvp");
  ExpectPyTorch(Grad([&](const Tensor& x) { return Grad(slope, x) * v_; }, x_), "third");
  ExpectPyTorch(Jvp([&](const Tensor& x) { return Hvp(f_, x, v_); }, x_, v_).tangent, "third");
  ExpectPyTorch(Hvp([&] { return f_(x_); }, p_, Scope("move")), "hvp_of_weights");
}

TEST_F(BiLstm, HasPyTorchsGradientPenaltyOnATapeInAFileAndUnderGrad) {
  ExpectPyTorch(Grad([&] { return Penalty(x_); }, p_), "penalty");
  const OfOne penalty = [&](const Tensor& x) { return Penalty(x); };
  const Function loaded = Reloaded(Compile(p_, penalty, PreciseRows(LoD::FromLengths({{2}}), 3)));
  for (const bool from_file : {false, true}) {
    Tape tape;
    const Tensor x = tape.Watch(x_);
    const Gradients gradients = tape.Backward(from_file ? loaded(x) : penalty(x));
    ExpectPyTorch(gradients[x], "penalty_by_x");
    TensorMap named = (from_file ? loaded.parameters() : p_).ToTensors();
    for (auto& [name, tensor] : named) tensor = gradients[tensor];
    ExpectPyTorch(named, "penalty");
  }
}

TEST_F(BiLstm, GivesItsParametersTheGradientsOfATape) {
  (p_ / "out").SetFrozen(true);
  const TensorMap gradients = Grad([&] { return f_(x_); }, p_);
  EXPECT_EQ(gradients.size(), (p_ / "lstm").All().size());
  Tape tape;
  const Gradients expected = tape.Backward(Sum(f_(x_)));
  for (const auto& [name, gradient] : gradients)
    EXPECT_TRUE(Near(gradient, expected[p_.Get(name)], 1e-13)) << name;
}

TEST(Derivatives, LearnThroughAStepOfLearning) {
  const Parameters p({.dtype = kFloat64});
  const Gru gru(p, 2, 2);
  const Tensor x = PreciseRows(LoD::FromLengths({{3, 2}}), 2);
  const auto loss = [&] { return Mean(MseLoss(gru(x).output, x)); };
  const auto adapted = [&](const Tensors&) {
    TensorMap moved = Grad(loss, p);
    for (auto& [name, tensor] : moved) tensor = p.Get(name) - 0.5 * tensor;
    return WithValues(loss, p, moved);
  };
  EXPECT_LT(adapted({}).Item<double>(), loss().Item<double>());
  const GradientCheck check = CheckGradient(adapted, {}, {.parameters = p.All()});
  EXPECT_TRUE(check) << check.message;
}

// Draws ops, and their operands from all earlier values. `t` has an input, an initial memory, a
// sequence for each sequence, and a matrix.
void RandomCell(Step& step, const Tensors& t, uint64_t seed) {
  uint64_t draws = 0;
  const auto below = [&](size_t bound) {
    return Random(seed).Below(draws++, static_cast<int64_t>(bound));
  };
  const std::array memories = {step.Memory(t[1]), step.Memory(2)};
  Tensors values = {step.Input(t[0]), memories[0].previous(), memories[1].previous()};
  const auto pick = [&] { return values[std::max(below(values.size()), below(values.size()))]; };
  const auto attend = [&](const Tensor& query) {
    const Tensor source = step.StaticSequence(t[2]);
    return Attention(query, source, Sin(source));
  };
  for (int64_t i = 2 + below(4); i > 0; --i) {
    const Tensor a = pick();
    const Tensor b = pick();
    const OfOne energy = [&](const Tensor& y) {
      return Softmax(Dropout(Gelu(MatMul(y, t[3]) + y * b), 0.2)) * y;
    };
    const std::vector<std::function<Tensor()>> ops = {
        [&] { return Sigmoid(a) * b - a; },
        [&] { return Tanh(Affine(a, t[3]) + b); },
        [&] { return LayerNorm(a * b, {}, {}, {.epsilon = 1}); },
        [&] { return Dropout(a, 0.3, {.per_sequence = true}) + b; },
        [&] { return attend(a) + b; },
        [&] { return Grad(energy, a); },
        [&] { return Jvp(energy, a, b).tangent; },
        [&] { return Grad([&](const Tensor& y) { return Sin(Grad(energy, y)); }, a); },
        [&] { return Grad(attend, a) + b; },
        [&] {
          const OfOne norm = [&](const Tensor& y) { return Sin(RmsNorm(Affine(y, t[3]))); };
          const Tensor source = Grad(norm, step.StaticSequence(t[2]));
          return SequencePool(Grad(norm, source + SequenceExpandAs(a, source)), Pool::kSum);
        },
    };
    values.push_back(ops[below(ops.size())]());
  }
  for (const StepMemory& memory : memories) memory.Update(Tanh(pick()));
  step.Output(values.back());
}

Tensors OperandsOfCell(const LoD& lod, uint64_t seed, DType dtype = kFloat64) {
  const int64_t count = lod.sequences(0);
  return {PreciseRows(lod, 2, seed, dtype),
          RandomTensor({seed % 2 == 0 ? 1 : count, 2}, seed + 1, dtype),
          PreciseRows(RandomLoD(1, count, 2, seed), 2, seed + 2, dtype),
          RandomTensor({2, 2}, seed + 3, dtype) / 2};
}

Tensor RunCell(const Tensors& t, uint64_t seed) {
  const RnnResult run =
      DynamicRnn(t[0].lod(), [&](Step& step) { RandomCell(step, t, seed); },
                 {.reverse = seed % 3 == 0,
                  .executor = seed % 5 == 0 ? Executor::kStepwise : Executor::kPlanned});
  return run.outputs[0] + SequenceExpandAs(run.finals[0] * run.finals[1], t[0]);
}

struct DropsWhenTrainedOp {
  static constexpr OpTraits kTraits = {.name = "DropsWhenTrained"};
  void Infer(Rule& rule) const { rule.PerSequence({0}); }
  Tensor Expand(absl::Span<const Tensor> inputs) const { return Dropout(inputs[0], 0.5); }
};

TEST(Derivatives, WithNoTapeAreThoseOfInference) {
  const Tensor x = Tensor::Full({8, 4}, 3).WithLoD(LoD::FromLengths({{8}}));
  const Tensor slope = Grad([](const Tensor& y) { return Apply(DropsWhenTrainedOp{}, {y}); }, x);
  EXPECT_EQ(slope.ToVector<float>(), std::vector<float>(32, 1));
}

TEST(Derivatives, OfRandomCellsMatchFiniteDifferences) {
  for (uint64_t seed = 0; seed < 16; ++seed) {
    const GradientCheck check =
        CheckGradient([&](const Tensors& t) { return RunCell(t, seed); },
                      OperandsOfCell(LoD::FromLengths({{1, 3}}), seed), kAll);
    EXPECT_TRUE(check) << seed << ": " << check.message;
  }
}

TEST(Derivatives, OfRandomCellsKeepTheirBitsInAFile) {
  for (uint64_t seed = 0; seed < 16; seed += 2) {
    const auto code = [&](const Tensors& t) {
      return Grad([&](const Tensors& own) { return RunCell(own, seed); }, t);
    };
    const Function loaded = Reloaded(Compile(
        Parameters(),
        [&](Tensors t) {
          t[3] = OperandsOfCell(RandomLoD(1, 1, 1, 0), seed)[3];
          return code(t);
        },
        OperandsOfCell(LoD::FromLengths({{2}}), seed)));
    const Tensors batch = OperandsOfCell(RandomLoD(1, 4, 4, seed), seed);
    const Tape tape;
    SetRandomState({.seed = seed});
    const Tensors expected = code(batch);
    SetRandomState({.seed = seed});
    const Tensors actual = loaded.Call(batch);
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(SameBits(actual[i], expected[i])) << seed;
  }
}

TEST(Derivatives, PassThroughNestedRecurrencesAndTrees) {
  const Parameters p({.dtype = kFloat64});
  const Rnn words(p, 2, 2);
  const auto documents = [&](const Tensors& x) {
    const auto outer = [&](Step& step) {
      const StepMemory h = step.Memory(2);
      const Tensor sentence = step.Input(x[0]);
      const auto read = [&](const Tensor& start) { return words(sentence, {{start}}).final; };
      h.Update(read(h.previous()) * Grad(read, h.previous()));
    };
    return DynamicRnn(x[0].lod(), outer, {.level = 0}).finals[0];
  };
  GradientCheckOptions options = kAll;
  options.parameters = p.All();
  GradientCheck check =
      CheckGradient(documents, {PreciseRows(LoD::FromLengths({{2, 0, 1}, {2, 1, 2}}), 2)}, options);
  EXPECT_TRUE(check) << check.message;

  const Forest forest(Ragged<int64_t>({{-1, 0, 0, 1, 1}, {}, {-1}}));
  const auto trees = [&](const Tensor& x) {
    const auto node = [&](Step& step) {
      const StepMemory h = step.Memory(2);
      h.Update(Grad(Gelu, SequencePool(h.children(), Pool::kSum) * h.child(1) + step.Input(x)));
    };
    return TreeRnn(forest, node).finals[0];
  };
  check = CheckGradient([&](const Tensors& x) { return Grad(trees, x[0]); },
                        {PreciseRows(forest.lod(), 2)}, kAll);
  EXPECT_TRUE(check) << check.message;
}

TEST(Derivatives, PassThroughTheLayersAndThroughAFunctionOfThem) {
  const Parameters p({.dtype = kFloat64});
  const Embedding embed(p / "embed", 3, 2);
  const Convolution conv(p / "conv", 2, 2, 2);
  const BatchNormalization norm(p / "norm", 2);
  const TransformerEncoderLayer block(p / "block", 2, 1, {.dropout = 0.2});
  const Mamba mamba(p / "mamba", 2);
  const GatedDeltaNet delta(p / "delta", 2, 1, 2);
  const Tensor ids = Ragged<int64_t>({{1, 2, 1}, {}, {0}});
  const OfOne recurrent = [&](const Tensor& x) { return mamba(x).output + delta(x).output; };
  const Function compiled = Compile(p, recurrent, embed(ids));
  const OfOne f = [&](const Tensor& x) { return block(x) * compiled(norm(conv(x * embed(ids)))); };
  GradientCheckOptions options = kAll;
  options.parameters = {p.Get("embed.weight"), p.Get("conv.weight"), p.Get("delta.A_log")};
  const GradientCheck check = CheckGradient([&](const Tensors& x) { return Grad(f, x[0]); },
                                            {PreciseRows(ids.lod(), 2)}, options);
  EXPECT_TRUE(check) << check.message;
}

TEST(Derivatives, MoveRunningStatisticsOnceACall) {
  const Tensor x = RandomTensor({5, 2}, 1);
  for (const bool compiled : {false, true}) {
    const Parameters p;
    const BatchNormalization norm(p, 2);
    const OfOne f = Backwards(Backwards([&](const Tensor& y) { return Sin(norm(y)); }));
    const OfOne model = compiled ? OfOne(Compile(p, f, x)) : f;
    Tape tape;
    tape.Backward(Sum(model(x)));
    EXPECT_TRUE(Near(p.Get("running_mean"), 0.1 * Mean(x, 0))) << compiled;
  }
}

// A matrix for each head that takes a gradient step at each frame. It is wide enough to be fused.
Tensor Learner(Step& step, const Tensor& x, const Tensor& start) {
  const StepMemory weights = step.Memory(start);
  const Tensor key = Reshape(x, {-1, 2, 12});
  const auto read = [&](const Tensor& w) { return Tanh(Einsum("bhk,bhkv->bhv", key, w)); };
  const auto loss = [&](const Tensor& w) { return 0.1 * Pow(read(w) - Sin(key), 2) + read(w); };
  const Tensor next = weights.previous() - Grad(loss, weights.previous());
  weights.Update(next);
  return Reshape(read(next), {-1, 24});
}

Tensors TrainLearner(Tensor x, Executor executor) {
  Tape tape;
  x = tape.Watch(x);
  const Tensor start = tape.Watch(RandomTensor({1, 2, 12, 12}, 2, x.dtype()) / 4);
  const auto function = [&](Step& step) { step.Output(Learner(step, step.Input(x), start)); };
  const Tensor y = DynamicRnn(x.lod(), function, {.executor = executor}).outputs[0];
  const Gradients gradients = tape.Backward(Sum(y * y));
  return {y, gradients[x], gradients[start]};
}

TEST(Derivatives, OfAMatrixMemoryAreFusedAndAgreeWithTheStepwiseExecutor) {
  const Tensor x = PreciseRows(RandomLoD(1, 5, 20, 3), 24) / 3;
  const Tensors expected = TrainLearner(x, Executor::kStepwise);
  const Tensors actual = TrainLearner(x, Executor::kPlanned);
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(Near(actual[i], expected[i], 1e-9)) << i;
  const Tensor start = Tensor::Zeros({1, 2, 12, 12}, kFloat64);
  const std::string plan =
      Explain(x.lod(), [&](Step& step) { Learner(step, step.Input(x), start); }).Text();
  EXPECT_NE(plan.find("EinsumPullback"), std::string::npos) << plan;
}

TEST(Derivatives, InAStepStreamWithTheBitsOfTheWholeSequence) {
  const Tensor x = PreciseRows(LoD::FromLengths({{6}}), 24, 1, DType::kFloat32);
  const Tensor start = RandomTensor({1, 2, 12, 12}, 2) / 4;
  const auto cell = [&](Step& step, const Tensor& frame) {
    step.Output(Learner(step, Backwards(Backwards(Silu))(frame), start));
  };
  const Tensor whole =
      DynamicRnn(x.lod(), [&](Step& step) { cell(step, step.Input(x)); }).outputs[0];
  Stream stream({24}, cell);
  for (int64_t t = 0; t < 6; ++t) {
    stream.Push<float>(x.data<float>().subspan(24 * t, 24));
    EXPECT_EQ(stream.output<float>(), whole.data<float>().subspan(24 * t, 24)) << t;
  }
}

TEST(Derivatives, InALoadedFunctionStreamIfTheyAreCausal) {
  const Parameters p;
  const Linear in(p / "in", 24, 8);
  const LayerNormalization norm(p / "norm", 8);
  const Gru gru(p / "gru", 24, 3);
  const Parameter start = p.Add("start", RandomTensor({1, 2, 12, 12}, 2) / 4);
  const OfOne energy = [&](const Tensor& y) { return Gelu(norm(in(y))) * Tanh(in(y * y)); };
  const std::vector<OfOne> models = {
      [&](const Tensor& x) { return gru(Grad(energy, x)).output; },
      [&](const Tensor& x) { return Grad([&](const Tensor& y) { return Sum(energy(y)); }, x); },
      [&](const Tensor& x) { return Backwards(Backwards(energy))(x) + Hvp(energy, x, Sin(x)); },
      [&](const Tensor& x) { return Jvp(Backwards(energy), x, Sin(x)).tangent; },
      [&](const Tensor& x) { return Jacobian(energy, x); },
      Forwards([&](const Tensor& x) { return gru(x).output; }),
      [&](const Tensor& x) {
        const auto function = [&](Step& step) { step.Output(Learner(step, step.Input(x), start)); };
        return DynamicRnn(x.lod(), function).outputs[0];
      },
  };
  const Tensor x = PreciseRows(LoD::FromLengths({{7}}), 24, 1, DType::kFloat32) / 2;
  for (size_t i = 0; i < models.size(); ++i) {
    SCOPED_TRACE(i);
    Stream stream(Reloaded(Compile(p, models[i], x)));
    std::vector<float> rows;
    for (const auto& [first, count] : {std::pair(0, 1), {1, 4}, {5, 2}}) {
      stream.Push<float>(x.data<float>().subspan(24 * first, 24 * count));
      std::ranges::copy(stream.output<float>(), std::back_inserter(rows));
    }
    EXPECT_EQ(rows, models[i](x).ToVector<float>());
  }
  // This gradient depends on later frames.
  EXPECT_ERROR(Stream(Compile(p, Backwards([&](const Tensor& y) { return gru(y).output; }), x)),
               "Grad", "cannot stream");
}

TEST(Derivatives, HaveTheSameBitsOnAnyThreadCount) {
  const Parameters p;
  const Lstm lstm(p / "lstm", 24, 48, {.bidirectional = true});
  const TransformerEncoderLayer block(p / "block", 24, 2, {.dropout = 0.1});
  const Tensor x = PreciseRows(RandomLoD(1, 40, 16, 1), 24, 1, DType::kFloat32);
  const OfOne f = [&](const Tensor& own) { return Tanh(lstm(block(own)).output); };
  EXPECT_TRUE(SameBitsOnAnyThreadCount([&] {
    SetRandomState({.seed = 1});
    Tensors all = TrainLearner(x / 3, Executor::kPlanned);
    Tape tape;
    all.push_back(Jvp(f, x, x).tangent);
    all.push_back(Grad(f, x));
    const Gradients gradients = tape.Backward(Sum(all.back() * all.back()));
    for (const Parameter& parameter : p.All()) all.push_back(gradients[parameter]);
    return all;
  }));
}

TEST(Jacobian, HasAMatrixForEachRowInEitherMode) {
  const Tensor x = PreciseRows(LoD::FromLengths({{2, 0, 1}}), 3);
  for (const int64_t outputs : {2, 5}) {
    const Tensor w = RandomTensor({outputs, 3}, 2, kFloat64);
    const OfOne jacobian = [&](const Tensor& own) {
      return Jacobian([&](const Tensor& y) { return Sin(Affine(y, w)); }, own);
    };
    const Tensor expected = Unsqueeze(Cos(Affine(x, w)), 2) * w;
    EXPECT_TRUE(Near(jacobian(x), expected, 1e-12));
    EXPECT_TRUE(Near(EachStep(jacobian, x), expected, 1e-12));
    EXPECT_TRUE(SameBits(Reloaded(Compile(Parameters(), jacobian, x))(x), jacobian(x)));
  }
  EXPECT_TRUE(Near(Jacobian([](const Tensor& y) { return Sum(y * y, 1); }, x), 2 * x));
  EXPECT_ERROR(Jacobian(SequenceSoftmax, x), "SequenceSoftmax", "no LoD");
  EXPECT_ERROR(Jacobian([](const Tensor& y) { return Sum(y, 0); }, Slice(x, 0, 2)), "each row");
}

TEST(Jacobian, RefusesAFunctionThatMixesRows) {
  const Parameters p;
  const BatchNormalization norm(p, 3);
  const Tensor x = PreciseRows(LoD::FromLengths({{2, 1}}), 3, 1, DType::kFloat32);
  const OfOne centred = [](const Tensor& y) { return y - Mean(y, 0); };
  const OfOne gram = [](const Tensor& y) { return Affine(y, y); };
  const OfOne in_time = [&](const Tensor& y) { return SequenceReverse(y.WithLoD(x.lod())); };
  const OfOne gradient = [&](const Tensor& y) {
    return Grad([&](const Tensor& z) { return Sin(centred(z)); }, y);
  };
  EXPECT_ERROR(Jacobian(centred, x), "Jacobian", "Mean may mix the rows");
  EXPECT_ERROR(Jacobian(gram, x), "Jacobian", "Affine may mix the rows of its operand 1");
  EXPECT_ERROR(Jacobian(in_time, x), "Jacobian", "WithLoD may mix");
  EXPECT_ERROR(Jacobian(gradient, x), "Jacobian", "Mean may mix");
  EXPECT_ERROR(Compile(
                   p, [&](const Tensor& y) { return Jacobian(centred, y); }, x),
               "Jacobian", "Mean may mix");

  // Outside training the norm takes each row on its own, and no derivative passes a `Detach`.
  const Tensor identity = Jacobian([](const Tensor& y) { return y; }, x);
  EXPECT_TRUE(Near(Jacobian(norm, x), identity, 1e-4));
  EXPECT_TRUE(Near(Jacobian([](const Tensor& y) { return y - Mean(Detach(y), 0); }, x), identity));
  const OfOne doubled = [](const Tensor& y) {
    return Grad([](const Tensor& z) { return Sum(z * z); }, y);
  };
  EXPECT_TRUE(Near(Jacobian(doubled, x), 2 * identity));
  const Tape tape;
  EXPECT_ERROR(Jacobian(norm, x), "Jacobian", "may mix the rows");
}

// Gives x squared, and then x. Its rule takes the slope to be `slope` times x, or else 2 times a
// constant x.
struct Square {
  static constexpr OpTraits kTraits = {.name = "Square"};
  double slope = 2;
  bool detaches = false;

  void Infer(Rule& rule) const {
    rule.Elementwise();
    rule.Output(rule.shape(0), rule.lod(0));
  }
  template <class T>
  void Forward(const Kernel<T>& k) const {
    for (int64_t r = 0; r < k.out().rows; ++r) {
      *k.out(1)[r] = *k.in(0)[r];
      *k.out()[r] = *k.in(0)[r] * *k.in(0)[r];
    }
  }
  template <class T>
  void Backward(const Kernel<T>& k) const {
    for (int64_t r = 0; k.din(0) && r < k.out().rows; ++r)
      k.din(0).Put(r, 0, 2 * *k.in(0)[r] * *k.dout()[r] + *k.dout(1)[r]);
  }
  Tensor Tangent(const Tangents& t) const {
    return slope * (detaches ? Detach(t.in(0)) : t.in(0)) * t.din(0);
  }
};

TEST(CheckGradient, CatchesAWrongTangentAndOneThatCannotBeDifferentiated) {
  const auto check = [](Square op, const GradientCheckOptions& options) {
    return CheckGradient([&](const Tensors& x) { return Apply(op, x); },
                         {Tensor::From<double>({1, -2})}, options);
  };
  EXPECT_TRUE(check({}, kAll));
  EXPECT_TRUE(check({3}, {}));
  EXPECT_NE(check({3}, {.tangents = true}).message.find("the tangent"), std::string::npos);
  EXPECT_TRUE(check({2, true}, {.tangents = true}));
  EXPECT_NE(check({2, true}, kAll).message.find("second derivative"), std::string::npos);
}

TEST(Derivatives, AreNeverSilentlyZero) {
  const Tensor x = Ragged<double>({{1, 2}});
  const OfOne second = [](const Tensor& y) { return ApplyAll(Square{}, {y})[1]; };
  EXPECT_TRUE(Holds(EachStep(Backwards(second), x), {1, 1}));
  EXPECT_ERROR(Jvp(second, x, x), "Square", "first output");

  const OfOne own = [](const Tensor& y) {
    return WithGradient(y, {y}, [](const Tensor& g, auto&&...) { return Tensors{3 * g}; });
  };
  const OfOne stepped = [&](const Tensor& y) { return EachStep(own, y); };
  for (const OfOne& f : {own, stepped}) {
    EXPECT_TRUE(Holds(Grad(f, x), {3, 3}));
    EXPECT_ERROR(Jvp(f, x, x), "WithGradient", "no forward-mode rule");
    EXPECT_ERROR(Grad(Backwards(f), x), "WithGradient", "no forward-mode rule");
  }
  EXPECT_TRUE(Holds(EachStep(Backwards(own), x), {3, 3}));

  const Parameters p({.dtype = kFloat64});
  const Parameter w = p.Add("w", {}, init::Constant(2));
  const Tensor snapshot = w;
  EXPECT_ERROR(Grad([&] { return Exp(snapshot) * w; }, p), "Exp", "snapshot of w");
  EXPECT_ERROR(Jvp([&] { return x * snapshot; }, p, {{"w", Detach(w)}}), "snapshot of w");
}

TEST(Derivatives, NameAMisuse) {
  const Tensor x = PreciseRows(LoD::FromLengths({{2, 1}}), 2);
  const Tensor w = RandomTensor({2}, 2, kFloat64);
  EXPECT_ERROR(Grad(Tanh, Ragged<int64_t>({{1}})), "Grad", "variable 0", "int64");
  EXPECT_ERROR(Grad([](const Tensor& y) { return Argmax(y); }, x), "result", "int64");
  EXPECT_ERROR(Grad(Tanh, Tensor()), "undefined");
  EXPECT_ERROR(Jvp(Tanh, x, w), "Jvp", "direction 0", "[2]", "[3, 2]");
  EXPECT_ERROR(Jvp(Tanh, x, x.WithLoD(LoD::FromLengths({{3}}))), "LoDs differ");
  EXPECT_ERROR(EachStep([&](const Tensor& y) { return Jvp(Tanh, y, w).tangent; }, x), "Static");
  const OfOne by_weight = [&](const Tensor& y) {
    return y + Grad([&](const Tensor& own) { return y * own; }, w);
  };
  EXPECT_ERROR(EachStep(by_weight, x), "Grad", "shared by the live sequences");
  EXPECT_ERROR(Grad([&] { return x; }, Parameters()), "no parameter");
  Tensor leaked;
  Grad([&](const Tensor& y) { return leaked = y; }, x);
  EXPECT_ERROR(Tanh(leaked), "Grad", "after that call");
}

}  // namespace
}  // namespace lode::testing
