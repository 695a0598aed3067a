// Whole models in bfloat16 and in int8: the same bits however they run, and their files.
#include <cfenv>
#include <filesystem>
#include <thread>

#include "lode/lode.h"
#include "tests/allocations.h"
#include "tests/graph/reloaded.h"
#include "tests/ops/engines.h"
#include "tests/rnn/random_models.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

using enum Precision;

constexpr int64_t kWide = 36;

Tensor WideFrames(const std::vector<int64_t>& lengths, uint64_t seed = 1) {
  const LoD lod = LoD::FromLengths({lengths});
  return RandomTensor({lod.rows(), kWide}, seed).WithLoD(lod);
}

Layer ConcatenatingCell(const Parameters& p) {
  return [mix = Linear(p, 2 * kWide, kWide)](const Tensor& x) {
    const auto cell = [&](Step& step) {
      const StepMemory h = step.Memory(kWide);
      const Tensor next = Tanh(mix(Concat({step.Input(x), h.previous()})));
      h.Update(next);
      step.Output(next);
    };
    return DynamicRnn(x.lod(), cell).outputs[0];
  };
}

// Its weights are [inputs, outputs], one of them only once it is transposed.
Layer ByColumns(const Parameters& p) {
  const Parameter direct = p.Add("direct", {kWide, kWide}, init::Normal(0.2));
  const Parameter turned = p.Add("turned", {kWide, kWide}, init::Normal(0.2));
  const Parameter heads = p.Add("heads", {2, kWide / 2, kWide / 2}, init::Normal(0.2));
  return [=](const Tensor& x) {
    const auto cell = [&](Step& step) {
      const StepMemory h = step.Memory(kWide);
      h.Update(Tanh(step.Input(x) + MatMul(h.previous(), direct)));
      step.Output(h.previous());
    };
    const Tensor y = Einsum("bi,oi->bo", DynamicRnn(x.lod(), cell).outputs[0], turned);
    return Reshape(MatMul(Reshape(x + y, {-1, 2, 1, kWide / 2}), heads), {-1, kWide});
  };
}

// Every way in which a causal model has a product.
const std::map<std::string, Layer (*)(const Parameters&)> kWideLayers = {
    {"lstm", [](const Parameters& p) { return OutputOf(Lstm(p, kWide, kWide)); }},
    {"gru", [](const Parameters& p) { return OutputOf(Gru(p, kWide, kWide, {.layers = 2})); }},
    {"mamba", [](const Parameters& p) { return OutputOf(Mamba(p, kWide)); }},
    {"concat", ConcatenatingCell},
    {"columns", ByColumns},
    {"gradient",
     [](const Parameters& p) -> Layer {
       const Linear mix(p, kWide, kWide);
       return [=](const Tensor& x) {
         return mix(Grad([&](const Tensor& own) { return Sin(mix(own)); }, x));
       };
     }},
    {"gated convolution",
     [](const Parameters& p) -> Layer {
       const Convolution gates(p / "gates", kWide, 2 * kWide, 3, {.causal = true, .dilation = 2});
       return [=, mix = Linear(p / "mix", kWide, kWide)](const Tensor& x) {
         const std::vector<Tensor> half = Split(gates(x), 2);
         return x + mix(Tanh(half[0]) * Sigmoid(half[1]));
       };
     }},
    {"strided convolution",
     [](const Parameters& p) -> Layer {
       return Convolution(p, kWide, kWide, 4, {.causal = true, .stride = 2, .groups = 2});
     }},
    {"transformer",
     [](const Parameters& p) -> Layer {
       return TransformerEncoderLayer(p, kWide, 2,
                                      {.feedforward = 40, .dropout = 0.1, .causal = true});
     }},
    {"windowed transformer", [](const Parameters& p) -> Layer {
       return TransformerEncoderLayer(p, kWide, 2,
                                      {.feedforward = 40, .causal = true, .window = 37});
     }}};

// Calls `trial` with each layer in each precision. The function was compiled in float32.
void ForWideModels(const std::function<void(const Layer&, const Function&, Precision)>& trial) {
  for (const auto& [name, make] : kWideLayers) {
    for (const Precision precision : {kBfloat16, kInt8}) {
      SCOPED_TRACE(internal::Text(name, " in ", precision));
      const Parameters p({.seed = 1});
      const Layer layer = make(p);
      const Function model = Compile(p, layer, WideFrames({3}));
      model(WideFrames({300}));
      p.SetPrecision(precision);
      trial(layer, model, precision);
    }
  }
}

std::vector<Tensor> ResultAndGradients(const Layer& layer, const Parameters& p,
                                       const Tensor& frames) {
  SetRandomState({.seed = 1});
  Tape tape;
  const Tensor x = tape.Watch(frames);
  std::vector<Tensor> all = {layer(x)};
  const Gradients gradients = tape.Backward(Mean(Sin(all[0] + 1)));
  all.push_back(gradients[x]);
  for (const Parameter& parameter : p.All()) all.push_back(gradients[parameter]);
  return all;
}

double RelativeError(const Tensor& actual, const Tensor& expected) {
  return std::sqrt(Sum(Pow(actual - expected, 2)).Item<float>() /
                   Sum(Pow(expected, 2)).Item<float>());
}

TEST(RoundedModels, AreCloseToFloat32ForwardAndBackward) {
  ForWideModels([](const Layer& layer, const Function& model, Precision /*precision*/) {
    const Tensor x = WideFrames({20, 0, 7});
    const std::vector<Tensor> rounded = ResultAndGradients(layer, model.parameters(), x);
    model.parameters().SetPrecision(kFloat32);
    const std::vector<Tensor> exact = ResultAndGradients(layer, model.parameters(), x);
    EXPECT_GT(RelativeError(rounded[0], exact[0]), 1e-4);
    for (size_t i = 0; i < exact.size(); ++i)
      EXPECT_LT(RelativeError(rounded[i], exact[i]), 0.15) << i;
  });
}

TEST(RoundedModels, HaveTheSameBitsCompiledSavedAndAlone) {
  ForWideModels([](const Layer& layer, const Function& model, Precision precision) {
    const Tensor x = WideFrames({150, 0, 1, 90, 200});
    const Tensor whole = layer(x);
    EXPECT_TRUE(SameBits(model(x), whole));
    const Function loaded = Reloaded(model);
    EXPECT_TRUE(SameBits(loaded(x), whole));
    for (const Parameter& own : model.parameters().All()) {
      EXPECT_EQ(loaded.parameters().Get(own.name()).precision(), precision);
      EXPECT_TRUE(SameBits(loaded.parameters().Get(own.name()), own));
    }
    for (const int64_t s : {2, 3}) {
      const Tensor one = Tensor::From<int64_t>({s});
      EXPECT_TRUE(SameBits(layer(SelectSequences(x, one)), SelectSequences(whole, one)));
    }
  });
}

TEST(RoundedModels, HaveTheSameBitsOnAnyThreadCountAndEngine) {
  ForWideModels([](const Layer& layer, const Function& model, Precision precision) {
    const Parameters& p = model.parameters();
    const Tensor many = WideFrames({150, 0, 1, 90, 200, 33, 64});
    EXPECT_TRUE(SameBitsOnAnyThreadCount([&] { return ResultAndGradients(layer, p, many); }));
    EXPECT_TRUE(SameBitsOnAnyThreadCount([&] { return ResultAndGradients(model, p, many); }));
    const Tensor few = WideFrames({3, 2, 4});
    const std::vector<Tensor> expected = ResultAndGradients(layer, p, few);
    ForEachEngine(precision, [&](bool has_fma) {
      if (has_fma) ExpectNear(ResultAndGradients(layer, p, few), expected, 0);
    });
  });
}

TEST(RoundedModels, StreamWithTheBitsOfTheWholeCallAndNoAllocation) {
  ForWideModels([](const Layer& /*layer*/, const Function& model, Precision /*precision*/) {
    constexpr int64_t kLength = 560;
    const Tensor x = WideFrames({kLength});
    const Tensor whole = model(x);
    for (const int64_t max_block : {1, 75}) {
      Stream stream(model, {.max_block = max_block, .capacity = kLength});
      std::vector<float> rows;
      rows.reserve(whole.size());
      Draws draw(1);
      const auto push = [&] {
        for (int64_t done = 0, count = 0; done < kLength; done += count) {
          count = std::min(kLength - done, 1 + draw(max_block));
          stream.Push(x.data<float>().subspan(done * kWide, count * kWide));
          rows.insert(rows.end(), stream.output<float>().begin(), stream.output<float>().end());
        }
      };
      std::thread([&] { EXPECT_FALSE(Allocates(push)); }).join();
      EXPECT_TRUE(SameBits(Tensor::From<float>(rows, whole.shape()), whole));
    }
    TensorMap state;
    const auto resumed = [&](int64_t begin, int64_t end) {
      const Tensor part = Slice(x.WithLoD({}), begin, end, 0);
      return Resume(model, part.WithLoD(LoD::FromLengths({{end - begin}})), state)[0].WithLoD({});
    };
    EXPECT_TRUE(
        SameBits(Concat({resumed(0, 50), resumed(50, 51), resumed(51, kLength)}, 0), whole));
  });
}

TEST(RoundedModels, KeepTheirPrecisionUnderOtherTransforms) {
  ForWideModels([](const Layer& layer, const Function& model, Precision precision) {
    const Parameters& p = model.parameters();
    const Tensor x = WideFrames({9, 4});
    const Tensor y = layer(x);
    TensorMap same = p.ToTensors();
    for (auto& [name, values] : same) values = values * 1;
    const auto with_values = [&](const Tensor& own) {
      return WithValues([&] { return layer(own); }, p, same);
    };
    EXPECT_TRUE(SameBits(with_values(x), y));
    EXPECT_TRUE(SameBits(Reloaded(Compile(Parameters(), with_values, x))(x), y));
    p.SetPrecision(kFloat32);
    const Function compiled_before = Compile(p, with_values, x);
    p.SetPrecision(precision);
    EXPECT_TRUE(SameBits(Reloaded(compiled_before)(x), y));
    const Tensor direction = Cos(x);
    const Dual dual = Jvp(layer, x, direction);
    EXPECT_TRUE(SameBits(dual.value, y));
    EXPECT_TRUE(SameBits(Jvp([&] { return layer(x); }, p, same).value, y));
    const Tensor gradient = Grad([&](const Tensor& own) { return Sin(model(own)); }, x);
    const Tensor terms = dual.tangent * Cos(y);
    EXPECT_NEAR(Sum(gradient * direction).Item<float>(), Sum(terms).Item<float>(),
                0.01 * Sum(Abs(terms)).Item<float>());
  });
}

TEST(RoundedModels, KeepThePrecisionOfADetachedWeight) {
  const Parameters p;
  const Parameter w = p.Add("w", {kWide, kWide}, init::Normal());
  const auto code = [&](const Tensor& x) { return Affine(x, Detach(w)); };
  const Tensor x = WideFrames({4});
  const Function model = Compile(p, code, x);
  p.SetPrecision(kInt8);
  EXPECT_TRUE(SameBits(code(x), Affine(x, w)));
  EXPECT_TRUE(SameBits(model(x), Affine(x, w)));
}

TEST(RoundedModels, DoNotDependOnTheModeOfAHostThatMakesAStream) {
  for (const Precision precision : {kBfloat16, kInt8}) {
    const auto make = [&] {
      const Parameters p;
      const Function model = Compile(p, kWideLayers.at("gru")(p), WideFrames({1}));
      p.SetPrecision(precision);
      return model;
    };
    const Tensor x = WideFrames({4});
    const Tensor expected = make()(x);
    const auto* fastest = &internal::simd::EngineFor(precision);
    const Function model = make();
    internal::simd::SetEngine(precision, nullptr);
    std::fesetround(FE_UPWARD);
    const Stream stream(model, {.max_block = 1});
    std::fesetround(FE_TONEAREST);
    EXPECT_EQ(&internal::simd::EngineFor(precision), fastest);
    EXPECT_TRUE(SameBits(model(x), expected));
  }
}

TEST(RoundedModels, TreesHaveTheSameBitsInAnyBatch) {
  for (const Precision precision : {kBfloat16, kInt8}) {
    const Parameters p;
    const Linear mix(p, 2 * kWide, kWide);
    const auto encode = [&](const Tensor& parents, const Tensor& x) {
      const auto node = [&](Step& step) {
        const StepMemory h = step.Memory(kWide);
        const Tensor next = Tanh(mix(Concat({step.Input(x), h.child(0) - h.child(1)})));
        h.Update(next);
        step.Output(next);
      };
      return TreeRnn(Forest(parents), node).outputs[0];
    };
    const Tensor parents = Ragged<int64_t>({{-1, 0, 0, 1, 1}, {2, 2, -1}});
    const Tensor x = WideFrames({5, 3});
    const Tensor exact = encode(parents, x);
    p.SetPrecision(precision);
    const Tensor whole = encode(parents, x);
    EXPECT_TRUE(Near(whole, exact, 0.03));
    EXPECT_FALSE(Near(whole, exact, 1e-4));
    const Tensor last = Tensor::From<int64_t>({1});
    EXPECT_TRUE(SameBits(encode(SelectSequences(parents, last), SelectSequences(x, last)),
                         SelectSequences(whole, last)));
    const Function model = Compile(p, encode, parents, x);
    const Tensor before = mix.weight();
    Quantize(model);
    EXPECT_FALSE(SameBits(mix.weight(), before));
  }
}

// The digest is the one that Lode gave this model before attention had a precision.
TEST(RoundedModels, TakeTheStatesOfTheirFloat32Selves) {
  const Parameters p;
  const Function model = Compile(p, kWideLayers.at("transformer")(p), WideFrames({3}));
  const TensorMap state = Stream(model).state();
  EXPECT_EQ(state.metadata.at("function ops"), "bafd766d5a1b430b");
  p.SetPrecision(kBfloat16);
  EXPECT_EQ(Stream(model).Restore(state), absl::OkStatus());
}

TEST(Quantize, ChangesNoBitOfAModelThatWasInInt8) {
  ForWideModels([](const Layer& /*layer*/, const Function& model, Precision precision) {
    if (precision != kInt8) return;
    const Tensor x = WideFrames({12, 5});
    const Tensor before = model(x);
    Quantize(model);
    EXPECT_TRUE(SameBits(Reloaded(model)(x), before));
    const std::string bytes = ReadFile(TempPath("function")).value();
    const TensorMap tensors = ParseTensors(bytes).value();
    EXPECT_EQ(tensors.size(), model.parameters().All().size());
    for (const Parameter& own : model.parameters().All()) {
      EXPECT_TRUE(SameBits(tensors.at(own.name()), own));
      const bool is_wide = own.shape().rank() > 1 && own.shape()[1] > 16;
      EXPECT_EQ(bytes.find('"' + own.name() + R"(":{"dtype":"I8")") != bytes.npos, is_wide)
          << own.name();
    }
  });
}

struct Speller {
  explicit Speller(const Parameters& p)
      : embed(p / "embed", 200, 96, {.stddev = 0.3}),
        lstm(p / "lstm", 96, 96),
        table(p.Add("table", {20, 20}, init::Normal())) {}
  Tensor operator()(const Tensor& ids) const {
    return Affine(lstm(embed(ids)).output, embed.weight()) + Mean(table);
  }

  Embedding embed;
  Lstm lstm;
  Parameter table;  // It is no product's weight.
};

TEST(Quantize, GivesAQuarterOfTheFileWhichGeneratesAndIsFineTuned) {
  const Parameters p({.seed = 1});
  const Speller speller(p);
  const Tensor ids = Ragged<int64_t>({{1, 5, 9, 2, 7}, {3, 4}});
  const Tensor next = Ragged<int64_t>({{5, 9, 2, 7, 0}, {4, 0}});
  const Function model = Compile(p, speller, ids);
  const Tensor exact = model(ids);
  const Tensor table = speller.table;
  ASSERT_EQ(model.Save(TempPath("large")), absl::OkStatus());
  Quantize(model);
  const Function small = Reloaded(model);
  EXPECT_LT(std::filesystem::file_size(TempPath("function")),
            0.29 * static_cast<double>(std::filesystem::file_size(TempPath("large"))));
  EXPECT_TRUE(SameBits(small(ids), model(ids)));
  EXPECT_LT(RelativeError(small(ids), exact), 0.03);
  EXPECT_TRUE(SameBits(small.parameters().Get("table"), table));

  Adam adam(small.parameters(), {.learning_rate = 0.01});
  for (int step = 0; step < 40; ++step) {
    Tape tape;
    adam.Step(tape.Backward(Mean(CrossEntropy(small(ids), next))));
  }
  const Function tuned = Reloaded(small);
  EXPECT_TRUE(SameBits(tuned(ids), small(ids)));
  Quantize(tuned);
  EXPECT_TRUE(Holds(GreedyDecode(Reloaded(tuned), Ragged<int64_t>({{1}}), {.max_length = 4}).tokens,
                    {5, 9, 2, 7}));
}

TEST(Quantize, RefusesWhatInt8CannotHoldAndChangesNothing) {
  const Parameters p;
  const Linear first(p / "first", kWide, kWide), second(p / "second", kWide, kWide);
  const Function model =
      Compile(p, [&](const Tensor& x) { return second(first(x)); }, WideFrames({1}));
  second.weight().Assign(Tensor::Full({kWide, kWide}, INFINITY));
  const Tensor before = first.weight();
  EXPECT_ERROR(Quantize(model), "Quantize", "second.weight", "infinity");
  EXPECT_TRUE(SameBits(first.weight(), before));
  EXPECT_EQ(first.weight().precision(), kFloat32);
}

}  // namespace
}  // namespace lode::testing
