// `WithinRows`, and recurrent layers over bands.
#include <algorithm>

#include "lode/lode.h"
#include "tests/allocations.h"
#include "tests/graph/reloaded.h"
#include "tests/rnn/random_models.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

constexpr int64_t kBands = 5;

Tensor Bands(const std::vector<int64_t>& lengths, uint64_t seed, DType dtype = DType::kFloat32) {
  const LoD lod = LoD::FromLengths({lengths});
  return RandomTensor({lod.rows(), kBands, kWidth}, seed, dtype).WithLoD(lod);
}

// What `layer` gives for a batch that has each row of `x` as a sequence, in any shape.
std::vector<float> OnEachRow(const Layer& layer, const Tensor& x) {
  const LoD lod = LoD::FromLengths({std::vector<int64_t>(x.dim(0), kBands)});
  return layer(Reshape(x.WithLoD({}), {-1, kWidth}).WithLoD(lod)).ToVector<float>();
}

std::vector<Layer> InnerLayers(const Parameters& p) {
  const Lstm lstm(p / "lstm", kWidth, 3, {.layers = 2, .bidirectional = true});
  const Gru gru(p / "gru", kWidth, kWidth);
  const Parameter start = p.Add("start", {1, kWidth}, init::Normal());
  return {
      OutputOf(lstm),
      [=](const Tensor& x) { return lstm(x).final; },
      [=](const Tensor& x) { return gru(x, {.h = {start}}).output; },
      [=](const Tensor& x) { return gru(x, {.h = {SequencePool(x, Pool::kMean)}}).output; },
      TransformerEncoderLayer(p / "attend", kWidth, 2, {.feedforward = 12}),
      Convolution(p / "down", kWidth, 4, 3, {.stride = 2, .padding = 1}),
      TransposedConvolution(p / "up", kWidth, 2, 3, {.stride = 2}),
      [](const Tensor& x) { return x - SequenceExpandAs(SequencePool(x, Pool::kMax), x); },
      [](const Tensor& x) { return SequenceSoftmax(Rotary(SequenceCumulativeSum(x))); },
      [](const Tensor& x) { return MaxPool1d(SequenceExtend(x, 1, 2, {PadMode::kReflect}), 2); },
      [](const Tensor& x) { return Detach(SequenceWindows(x, 3)); },
      [](const Tensor& x) { return SequenceReshape(x, 2); },
      [](const Tensor& x) {
        return WithinRows(Reshape(x, {-1, 4, 2}),
                          [](const Tensor& y) { return SequenceCumulativeSum(y); });
      },
  };
}

TEST(WithinRows, GivesWhatABatchOfTheRowsWouldAndStreamsWithNoAllocation) {
  const Parameters p;
  const Tensor x = Bands({14}, 1);
  int number = 0;
  for (const Layer& inner : InnerLayers(p)) {
    SCOPED_TRACE(number++);
    const auto layer = [&](const Tensor& rows) { return WithinRows(rows, inner); };
    const Tensor whole = layer(x);
    EXPECT_EQ(whole.lod(), x.lod());
    EXPECT_TRUE(Near(Tensor::From(whole.data<float>()), Tensor::From<float>(OnEachRow(inner, x))));
    EXPECT_TRUE(SameBits(layer(x.WithLoD({})), whole));
    EXPECT_EQ(layer(Bands({0, 0}, 1)).shape(), whole.shape().With(0, 0));

    Stream stream(Reloaded(Compile(p, layer, x)), {.max_block = 13});
    const int64_t size = whole.shape().cols();
    EXPECT_FALSE(Allocates([&] { stream.Push(x.data<float>().first(kBands * kWidth)); }));
    EXPECT_TRUE(std::ranges::equal(stream.output<float>(), whole.data<float>().first(size)));
    EXPECT_FALSE(Allocates([&] { stream.Push(x.data<float>().subspan(kBands * kWidth)); }));
    EXPECT_TRUE(std::ranges::equal(stream.output<float>(), whole.data<float>().subspan(size)));
  }
}

TEST(WithinRows, RefusesWhatItCannotDo) {
  const Tensor x = Bands({3}, 1);
  EXPECT_ERROR(WithinRows(Counting(x.lod()), Tanh), "WithinRows", "[N, height, ...]");
  EXPECT_ERROR(WithinRows(x, [&](const Tensor&) { return x; }), "WithinRows", "must return");
  EXPECT_ERROR(WithinRows(x, [](const Tensor& y) { return SequenceConcat({y, y}); }),
               "10 rows where 5");

  EXPECT_ERROR(WithinRows(x, [](const Tensor& y) { return y - Mean(y); }), "WithinRows", "Mean");

  const auto reversed = [](const Tensor& rows) {
    return WithinRows(rows, [](const Tensor& y) { return SequenceReverse(y); });
  };
  const Function model = Compile(Parameters(), reversed, x);
  EXPECT_ERROR(Stream{model}, "SequenceReverse cannot stream", "WithinRows", "StreamSet");
  EXPECT_TRUE(SameBits(StreamSet(model, 1).Push(x), Flip(x, 1)));
}

Tensor Band(const Tensor& x, int64_t band) { return Squeeze(Slice(x, band, band + 1), 1); }

TEST(Bands, AreSequencesOfTheirOwnWithAStateEach) {
  const Lstm lstm(Parameters(), kWidth, 3, {.layers = 2, .bidirectional = true});
  const Tensor x = Bands({4, 0, 7}, 1).WithLoD(LoD::FromLengths({{1, 2}, {4, 0, 7}}));
  const RecurrentState first = lstm(x).state;
  const RecurrentResult all = lstm(x, first);
  for (int64_t band = 0; band < kBands; ++band) {
    const RecurrentResult own = lstm(Band(x, band), lstm(Band(x, band)).state);
    EXPECT_TRUE(SameBits(Band(all.output, band), own.output));
    EXPECT_TRUE(SameBits(Band(all.final, band), own.final));
    EXPECT_EQ(all.final.lod(), own.final.lod());
  }
  EXPECT_EQ(lstm(Bands({}, 1)).output.shape(), (Shape{0, kBands, 6}));
  EXPECT_ERROR(lstm(Transpose(x)), "Lstm", "bands of 8 inputs");
  EXPECT_ERROR(lstm(Slice(x, 0, 2), first), "Memory", "2 bands");
}

// Each band draws its own noise.
struct NoisyCell {
  NoisyCell(const Parameters& /*p*/, int64_t /*inputs*/, int64_t /*hidden*/) {}
  Tensor operator()(const Tensor& x, const Tensor& h) const { return h / 2 + RandomNormal(x); }
};

TEST(Bands, DrawApart) {
  const Tensor y = Recurrent<NoisyCell>(Parameters(), kWidth, kWidth)(Bands({3}, 1)).output;
  EXPECT_FALSE(Near(Band(y, 0), Band(y, 1)));
}

TEST(DualPath, HasTrueDerivativesOfTwoOrders) {
  const Parameters p({.dtype = DType::kFloat64});
  const Gru across(p / "across", kWidth, 1, {.bidirectional = true});
  const Lstm along(p / "along", 2, 2);
  const auto model = [&](const std::vector<Tensor>& x) {
    return along(WithinRows(x[0], OutputOf(across))).output;
  };
  const GradientCheck check = CheckGradient(model, {Bands({2, 0, 1}, 1, DType::kFloat64)},
                                            {.tangents = true, .second_derivatives = true});
  EXPECT_TRUE(check) << check.message;
}

TEST(DualPath, WorksInAStepAndInItsStream) {
  const Parameters p;
  const Gru across(p / "across", kWidth, kWidth / 2, {.bidirectional = true});
  const Gru along(p / "along", kWidth, kWidth);
  const Tensor x = Bands({6}, 1);
  const Tensor expected = along(WithinRows(along(x).output, OutputOf(across))).output;
  const auto one_step = [&](Step& step, const Tensor& frame) {
    step.Output(along(step, WithinRows(along(step, frame), OutputOf(across))));
  };
  const Tensor stepped =
      DynamicRnn(x.lod(), [&](Step& step) { one_step(step, step.Input(x)); }).outputs[0];
  EXPECT_TRUE(Near(stepped, expected));

  Stream stream({kBands, kWidth}, one_step, {.max_block = 6});
  EXPECT_FALSE(Allocates([&] { stream.Push(x.data<float>()); }));
  EXPECT_TRUE(std::ranges::equal(stream.output<float>(), stepped.data<float>()));
}

}  // namespace
}  // namespace lode::testing
