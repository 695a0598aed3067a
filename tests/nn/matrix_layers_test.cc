// `Mamba` and `GatedDeltaNet`: their states, and their two forms. layers_test.cc has their values.
#include "lode/lode.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using Tensors = std::vector<Tensor>;
constexpr int64_t kWidth = 4;

template <class Layer>
class MatrixLayers : public ::testing::Test {
 protected:
  static Layer Make(const Parameters& p, int64_t taps = 4, Executor executor = Executor::kPlanned,
                    bool recompute = false) {
    if constexpr (std::is_same_v<Layer, Mamba>) {
      return {p,
              kWidth,
              {.state_size = 3,
               .conv_size = taps,
               .bias = true,
               .executor = executor,
               .recompute = recompute}};
    } else {
      return {p,
              kWidth,
              2,
              3,
              {.value_size = 2,
               .value_heads = 4,
               .conv_size = taps,
               .executor = executor,
               .recompute = recompute}};
    }
  }
  static Tensor Input(const LoD& lod, DType dtype = DType::kFloat32) {
    return RandomTensor({lod.rows(), kWidth}, 1, dtype).WithLoD(lod);
  }
  // In the order of a step's memories.
  static Tensors Listed(RecurrentState state) {
    state.c.push_back(state.h.at(0));
    return state.c;
  }

  const LoD lod_ = LoD::FromLengths({{5, 0, 1, 9, 2}});
};

using Layers = ::testing::Types<Mamba, GatedDeltaNet>;
TYPED_TEST_SUITE(MatrixLayers, Layers, ::testing::internal::DefaultNameGenerator);

TYPED_TEST(MatrixLayers, GiveTheSameBitsStepByStep) {
  const Tensor x = this->Input(this->lod_);
  for (const int64_t taps : {1, 2, 4}) {
    const TypeParam layer = this->Make(Parameters(), taps);
    RecurrentState state;
    for (int call = 0; call < 2; ++call) {
      const RecurrentResult whole = layer(x, state);
      const RnnResult steps =
          DynamicRnn(x.lod(), [&](Step& step) { step.Output(layer(step, step.Input(x), state)); });
      EXPECT_TRUE(SameBits(steps.outputs[0], whole.output));
      EXPECT_TRUE(Near(whole.final, SequencePool(steps.outputs[0], Pool::kLast), 0));
      state = whole.state;
      ASSERT_EQ(steps.finals.size(), this->Listed(state).size());
      for (size_t i = 0; i < steps.finals.size(); ++i)
        EXPECT_TRUE(SameBits(steps.finals[i], this->Listed(state)[i])) << i;
    }
  }
}

TYPED_TEST(MatrixLayers, GiveTheSameBitsInAStream) {
  const TypeParam layer = this->Make(Parameters());
  const Tensor x = this->Input(LoD::FromLengths({{7}}));
  const Tensor whole = layer(x).output;
  Stream stream({kWidth},
                [&](Step& step, const Tensor& frame) { step.Output(layer(step, frame)); });
  for (int64_t t = 0; t < 7; ++t) {
    stream.Push<float>(x.data<float>().subspan(t * kWidth, kWidth));
    EXPECT_EQ(stream.output<float>(), whole.data<float>().subspan(t * kWidth, kWidth)) << t;
  }
}

TYPED_TEST(MatrixLayers, CarryOnFromTheirState) {
  const TypeParam layer = this->Make(Parameters());
  const Tensor first = this->Input(this->lod_);
  const Tensor second = this->Input(LoD::FromLengths({{1, 4, 1, 0, 6}}));
  const RecurrentResult begun = layer(first);
  const RecurrentResult ended = layer(second, begun.state);
  const RecurrentResult whole = layer(SequenceConcat({first, second}));
  EXPECT_TRUE(SameBits(SequenceConcat({begun.output, ended.output}), whole.output));
  for (size_t i = 0; i < this->Listed(whole.state).size(); ++i)
    EXPECT_TRUE(SameBits(this->Listed(ended.state)[i], this->Listed(whole.state)[i])) << i;
}

TYPED_TEST(MatrixLayers, HaveTrueGradientsThroughALearntStateInBothForms) {
  const Parameters parameters({.dtype = DType::kFloat64});
  const TypeParam layer = this->Make(parameters, 3);
  const Tensor x = this->Input(LoD::FromLengths({{3, 0, 1}}), DType::kFloat64);
  Tensors operands = this->Listed(layer(this->Input(LoD::FromLengths({{4}}), x.dtype())).state);
  operands.push_back(x);
  const char* taps = std::is_same_v<TypeParam, Mamba> ? "conv1d.weight" : "v_conv1d.weight";
  for (const bool whole : {true, false}) {
    const auto model = [&](const Tensors& t) {
      const RecurrentState state = {{t.end()[-2]}, {t.begin(), t.end() - 2}};
      if (whole) return layer(t.back(), layer(t.back(), state).state).output;
      const auto function = [&](Step& step) {
        step.Output(layer(step, step.Input(t.back()), state));
      };
      return DynamicRnn(x.lod(), function).outputs[0];
    };
    const GradientCheck check =
        CheckGradient(model, operands, {.parameters = {parameters.Get(taps)}});
    EXPECT_TRUE(check) << check.message;
  }
}

TYPED_TEST(MatrixLayers, TrainAlikeHoweverTheyAreRun) {
  const Tensor x = this->Input(RandomLoD(1, 30, 90, 3));
  const auto train = [&](Executor executor, bool recompute) {
    const Parameters parameters;
    const TypeParam layer = this->Make(parameters, 4, executor, recompute);
    Tape tape;
    Tensors results = {layer(x).output};
    const Gradients gradients = tape.Backward(Mean(results[0] * x));
    for (const Parameter& parameter : parameters.All()) results.push_back(gradients[parameter]);
    return results;
  };
  EXPECT_TRUE(SameBitsOnAnyThreadCount([&] { return train(Executor::kPlanned, false); }));
  const Tensors expected = train(Executor::kPlanned, false);
  for (const Tensors& other :
       {train(Executor::kStepwise, false), train(Executor::kPlanned, true)}) {
    for (size_t i = 0; i < other.size(); ++i) EXPECT_TRUE(Near(other[i], expected[i], 1e-4)) << i;
  }
}

TYPED_TEST(MatrixLayers, TakeEmptyBatchesAndRunInsideAnOuterStep) {
  const TypeParam layer = this->Make(Parameters());
  for (uint64_t seed = 0; seed < 6; ++seed) {
    Tape tape;
    const Tensor x = tape.Watch(this->Input(RandomLoD(2, static_cast<int64_t>(seed), 3, seed)));
    const auto function = [&](Step& step) { step.Output(layer(step.Input(x)).output); };
    const Tensor nested = DynamicRnn(x.lod(), function, {.level = 0}).outputs[0];
    const Tensor direct = layer(x).output;
    EXPECT_TRUE(Near(nested, direct));
    EXPECT_TRUE(Holds(tape.Backward(Sum(nested - direct))[x], std::vector<double>(x.size()), 1e-4));
  }
}

TYPED_TEST(MatrixLayers, NameWhatDoesNotFit) {
  const char* name = std::is_same_v<TypeParam, Mamba> ? "Mamba" : "GatedDeltaNet";
  const TypeParam layer = this->Make(Parameters());
  const Tensor x = this->Input(this->lod_);
  const RecurrentState state = layer(x).state;
  EXPECT_ERROR(this->Make(Parameters(), 0), name, "conv_size", "positive");
  EXPECT_ERROR(layer(Slice(x, 0, 3)), name, "4 inputs", "[17, 3]");
  EXPECT_ERROR(layer(x.WithLoD({})), name, "no LoD");
  EXPECT_ERROR(layer(x, {.h = {x, x}}), name, "2 tensors in h");
  EXPECT_ERROR(layer(x, {.h = {x}}), name, "state.h[0]", "[17, 4]");
  EXPECT_ERROR(layer(this->Input(LoD::FromLengths({{1, 1}})), state), name, "2 sequences");
}

TEST(GatedDeltaNet, SharesKeysOnlyAmongWholeGroupsOfHeads) {
  EXPECT_ERROR(GatedDeltaNet(Parameters(), 8, 2, 4, {.value_heads = 3}), "GatedDeltaNet",
               "2 heads");
}

}  // namespace
}  // namespace lode::testing
