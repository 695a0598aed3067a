// Streams that raise their rate, take several signals, or have controls.
#include <algorithm>

#include "lode/lode.h"
#include "tests/allocations.h"
#include "tests/graph/reloaded.h"
#include "tests/rnn/random_models.h"
#include "tests/testing.h"

namespace lode::testing {
namespace {

Tensor Samples(int64_t count, uint64_t seed) {
  return RandomTensor({count}, seed).WithLoD(LoD::FromLengths({{count}}));
}

void Append(const Stream& stream, std::vector<float>& all, int index = 0) {
  std::ranges::copy(stream.output<float>(index), std::back_inserter(all));
}

// All that a stream gives for `x` in pushes of so many elements, and at the end.
std::vector<float> Heard(Stream& stream, const Tensor& x, int64_t each) {
  std::vector<float> all;
  for (int64_t done = 0; done < x.size(); done += each) {
    stream.Push(x.data<float>().subspan(done, each));
    Append(stream, all);
  }
  stream.Finish();
  Append(stream, all);
  return all;
}

Function OfSamples(const Layer& layer) { return Compile(Parameters(), layer, Samples(0, 0)); }

Tensor RoundTrip(const Tensor& x, int64_t size, int64_t hop) {
  const SpectrumOptions frames = {.size = size, .hop = hop, .pad = true};
  return InverseSpectrum(Spectrum(x, frames), frames);
}

TEST(RaisedRates, HaveTheDelayOfTheirOverlapAndGiveItsTailAtTheEnd) {
  const Function model = OfSamples([](const Tensor& x) { return RoundTrip(x, 512, 128); });
  Stream stream(model);
  EXPECT_EQ(stream.latency(), 511);
  EXPECT_EQ(stream.stride(), 1);
  EXPECT_EQ(stream.rows_per_stride(), 1);
  const Tensor x = Samples(640, 1);
  stream.Push(x.data<float>().first(511));
  EXPECT_EQ(stream.output<float>().size(), 0);
  stream.Push(x.data<float>().subspan(511));
  EXPECT_EQ(stream.output<float>().size(), 256);
  stream.Finish();
  EXPECT_TRUE(Near(Tensor::From(stream.output<float>()), Slice(x, 256, 640, 0)));

  const TransposedConvolution up(Parameters(), 1, 1, 8, {.stride = 4, .padding = 2});
  const Stream raised(OfSamples([&](const Tensor& y) { return up(Unsqueeze(y, 1)); }));
  EXPECT_EQ(raised.rows_per_stride(), 4);
  EXPECT_EQ(raised.latency(), 1);
}

TEST(RaisedRates, PaddingInFrontCostsNoLatency) {
  const Convolution conv(Parameters(), 1, 1, 5, {.padding = 0});
  const auto latency = [&](PadMode mode) {
    return Stream(OfSamples([&](const Tensor& x) {
             return conv(SequenceExtend(Unsqueeze(x, 1), 4, 0, {mode}));
           }))
        .latency();
  };
  EXPECT_EQ(latency(PadMode::kConstant), 0);
  EXPECT_EQ(latency(PadMode::kEdge), 0);
  EXPECT_EQ(latency(PadMode::kReflect), 4);
}

// All that `Resume` gives for one frame at a time.
std::vector<float> Resumed(const Function& model, const Tensor& x) {
  TensorMap state;
  std::vector<float> all;
  for (int64_t i = 0; i < x.dim(0); ++i) {
    const Tensor y =
        Resume(model, Slice(x, i, i + 1, 0).WithLoD(LoD::FromLengths({{1}})), state)[0];
    std::ranges::copy(y.data<float>(), std::back_inserter(all));
  }
  return all;
}

TEST(RaisedRates, CuttingOffATailCostsNoLatency) {
  const TransposedConvolution up(Parameters(), 1, 1, 6, {.stride = 3});
  const auto causal = [&](const Tensor& x) { return SequenceExtend(up(Unsqueeze(x, 1)), 0, -3); };
  const auto centred = [](const Tensor& x) {
    const SpectrumOptions frames = {.size = 16, .hop = 4};
    const Tensor z = Spectrum(SequenceExtend(x, 8, 8, {PadMode::kReflect}), frames);
    return SequenceExtend(InverseSpectrum(z, frames), -8, -8);
  };
  // Nothing says that this sequence will go on.
  const auto shortened = [](const Tensor& x) { return SequenceExtend(x, 0, -3); };
  for (const auto& [layer, latency] :
       {std::pair<Layer, int64_t>(causal, 0), {centred, 15}, {shortened, 3}}) {
    const Function model = OfSamples(layer);
    Stream stream(model, {.max_block = 5});
    EXPECT_EQ(stream.latency(), latency);
    for (const int64_t length : {0, 1, 9, 42}) {
      const Tensor x = Samples(length, 1);
      const std::vector<float> whole = model(x).ToVector<float>();
      for (const int64_t each : {1, 5}) EXPECT_EQ(Heard(stream, x, each), whole);
      const std::vector<float> resumed = Resumed(model, x);
      EXPECT_GE(std::ssize(resumed), length - latency);
      EXPECT_TRUE(std::ranges::equal(resumed, absl::MakeSpan(whole).first(resumed.size())));
    }
  }
}

TEST(RaisedRates, DoNotAllocateWhenRowsWaitUnread) {
  const Parameters p;
  const TransposedConvolution2d sparse(p / "a", 4, 4, {1, 5}, {.stride = 3, .groups = 2});
  const TransposedConvolution trimmed(p / "b", 56, 18, 4, {.stride = 2, .padding = 4});
  (p / "b").SetPrecision(Precision::kBfloat16);
  const auto on_picture = [&](const Tensor& x) { return sparse(Reshape(x, {-1, 14, 4})); };
  const Tensor x = RandomTensor({256, 56}, 1).WithLoD(LoD::FromLengths({{256}}));
  for (const Layer& layer : {Layer(on_picture), Layer(trimmed)}) {
    Stream stream(Compile(p, layer, x));
    EXPECT_FALSE(Allocates([&] {
      for (int push = 0; push < 3; ++push) stream.Push(x.data<float>());
      stream.Finish();
    }));
  }
}

TEST(RaisedRates, TakeFewerFramesAtATimeIfTheyRiseFar) {
  const TransposedConvolution up(Parameters(), 1, 256, 2048, {.stride = 2048});
  const Function model = OfSamples([&](const Tensor& x) { return Sum(up(Unsqueeze(x, 1)), 1); });
  const Tensor x = Samples(9, 1);
  Stream stream(model);
  EXPECT_EQ(Heard(stream, x, 9), model(x).ToVector<float>());
  EXPECT_TRUE(SameBits(StreamSet(model, 1).Push(x), model(x)));
}

// The bursts of 6 are later on the whole, but those of 10 are later at times.
TEST(LargeFrames, TakeFewerAtATimeByDefault) {
  const auto wide = [](const Tensor& x) {
    return Sum(Sin(Unsqueeze(x, 1) * Tensor::Full({1 << 19}, 1)), 1);
  };
  const Function model = OfSamples(wide);
  EXPECT_ERROR(Stream(model, {.max_block = 256}), "lower max_block");
  Stream stream(model);
  const Tensor x = Samples(3, 1);
  EXPECT_EQ(Heard(stream, x, 3), model(x).ToVector<float>());
}

TEST(Tails, ComeWhenTheSequenceEnds) {
  const Function model =
      OfSamples([](const Tensor& x) { return 2 * SequenceTail(SequenceExtend(x, 0, 1), 5); });
  Stream stream(model, {.max_block = 2});
  EXPECT_EQ(stream.rows_per_stride(), 0);
  for (const int64_t length : {0, 3, 40}) {
    const Tensor x = Samples(length, 1);
    EXPECT_EQ(Heard(stream, x, 3), model(x).ToVector<float>());
    EXPECT_TRUE(Resumed(model, x).empty());
  }
  const auto summed = [](const Tensor& x) { return SequenceExtend(SequenceTail(x, 2), 1, 0); };
  EXPECT_ERROR(Stream(OfSamples(summed)), "only row-wise ops can follow a SequenceTail");
}

TEST(RaisedRates, MeetBranchesWhoseBurstsDiffer) {
  const Function model = OfSamples([](const Tensor& x) {
    return x - RoundTrip(x, 12, 6) * Squeeze(SequenceReshape(SequenceReshape(x, 10), 1), 1);
  });
  const Tensor x = Samples(120, 1);
  Stream stream(model, {.max_block = 7});
  for (const int64_t each : {1, 7}) EXPECT_EQ(Heard(stream, x, each), model(x).ToVector<float>());
}

TEST(RaisedRates, RefuseToDropARemainder) {
  Stream stream(OfSamples([](const Tensor& x) { return SequenceReshape(x, 4); }));
  stream.Push<float>({1, 2, 3, 4, 5, 6});
  EXPECT_ERROR(stream.Finish(), "each 4 rows", "2 left over");
  stream.Push<float>({7, 8});
  EXPECT_TRUE(Holds(Tensor::From(stream.output<float>()), {5, 6, 7, 8}));
  stream.Finish();

  const Gru gru(Parameters(), 1, 1);
  const Function mix = OfSamples([&](const Tensor& x) {
    return x + Squeeze(gru(Unsqueeze(RoundTrip(x, 8, 4), 1)).output, 1);
  });
  const Tensor x = Samples(44, 1);
  Stream mixed(mix);
  mixed.Push(x.data<float>().first(41));
  std::vector<float> all;
  Append(mixed, all);
  EXPECT_ERROR(mixed.Finish(), "Add gets 41 rows", "40", "push more");
  std::ranges::copy(Heard(mixed, Slice(x, 41, 44, 0), 3), std::back_inserter(all));
  EXPECT_EQ(all, mix(x).ToVector<float>());

  const auto unequal = [](const Tensor& y) { return y + SequenceExtend(y, 1, 0); };
  EXPECT_ERROR(Stream(OfSamples(unequal)), "Add cannot stream", "different lengths");
}

// Lode wrote the model, and its state after 50 of these samples, at commit d8cbd1a.
TEST(RaisedRates, AReleasedSpectrumGoesOnFromItsState) {
  const std::string folder = "tests/rnn/testdata/version1_spectrum";
  const TensorMap known = LoadTensors(folder + "_results.safetensors").value();
  Stream stream(LoadFunction(folder + ".safetensors").value());
  ASSERT_OK(stream.Restore(LoadTensors(folder + "_state.safetensors").value()));
  stream.Push(known.at("x").data<float>().subspan(50));
  EXPECT_TRUE(Near(Tensor::From(stream.output<float>(0)), known.at("rest.0"), 1e-4));
  EXPECT_TRUE(Near(Tensor::From(stream.output<float>(1)), known.at("rest.1"), 1e-4));
}

TEST(LongPushes, AreCutIntoBlocksAndAllocateOnlyToGrow) {
  const Function model = Compile(
      Parameters(), [](const Tensor& x) { return std::vector{RoundTrip(x, 16, 4), x * 2}; },
      Samples(0, 0));
  Stream stream(model, {.max_block = 7});
  const Tensor x = Samples(200, 1);
  std::vector<float> first;
  std::vector<float> second;
  for (const auto& [begin, count] : {std::pair(0, 100), {100, 3}, {103, 97}}) {
    const auto frames = x.data<float>().subspan(begin, count);
    EXPECT_EQ(Allocates([&] { stream.Push(frames); }), begin != 100) << begin;
    Append(stream, first);
    Append(stream, second, 1);
  }
  stream.Finish();
  Append(stream, first);
  EXPECT_EQ(first, model.Call({x})[0].ToVector<float>());
  EXPECT_EQ(second, model.Call({x})[1].ToVector<float>());
  EXPECT_FALSE(Allocates([&] { stream.Push(x.data<float>().first(90)); }));
}

TEST(LongPushes, MayBeTheStreamsOwnLastRows) {
  const Function model = OfSamples(
      [](const Tensor& x) { return Squeeze(SequenceReshape(Stack({x, x + 1}, 1), 1), 1); });
  Stream stream(model, {.max_block = 3});
  Tensor expected = Samples(3, 1);
  stream.Push(expected.data<float>());
  for (int round = 0; round < 3; ++round) {
    stream.Push(stream.output<float>());
    expected = model(expected);
    EXPECT_TRUE(std::ranges::equal(stream.output<float>(), model(expected).ToVector<float>()));
  }
}

class Signals : public ::testing::Test {
 protected:
  // The far end has a look-ahead that the near end lacks.
  Tensor Cancel(const Tensor& near, const Tensor& far, const Tensor& ids) const {
    return gru_(near - echo_(far) + embed_(ids)).output;
  }
  static Tensor Ids(const Tensor& like) { return SequencePositions(like) % 5; }

  const Parameters p_;
  const Convolution echo_{p_ / "echo", kWidth, kWidth, 5};
  const Embedding embed_{p_ / "embed", 5, kWidth};
  const Gru gru_{p_ / "gru", kWidth, kWidth};
  const Tensor near_ = Frames({20}, 1);
  const Tensor far_ = Frames({20}, 2);
  const Tensor ids_ = Ids(near_);
  const Function model_ = Compile(
      p_, [&](const Tensor& a, const Tensor& b, const Tensor& c) { return Cancel(a, b, c); }, near_,
      far_, ids_);
};

TEST_F(Signals, ArriveTogetherWithNoAllocation) {
  Stream stream(Reloaded(model_), {.max_block = 8});
  std::vector<float> all;
  for (const auto& [begin, count] : {std::pair(0, 1), {1, 8}, {9, 0}, {9, 11}}) {
    const auto push = [&, first = begin, size = count] {
      stream.Push(near_.data<float>().subspan(first * kWidth, size * kWidth),
                  far_.data<float>().subspan(first * kWidth, size * kWidth),
                  ids_.data<int64_t>().subspan(first, size));
    };
    EXPECT_EQ(Allocates(push), count > 8);
    Append(stream, all);
  }
  stream.Finish();
  Append(stream, all);
  EXPECT_EQ(all, model_(near_, far_, ids_).ToVector<float>());

  const std::vector<float> frame(kWidth);
  EXPECT_ERROR(stream.Push<float>(frame), "takes 3 inputs", "given 1");
  EXPECT_ERROR(stream.Push<float>(frame, frame, frame), "int64", "input 2");
  EXPECT_ERROR(stream.Push<float>(frame, frame, std::vector<int64_t>{1, 2}),
               "input 2 has 2 frames");
}

TEST_F(Signals, GoToSetsAndToResume) {
  const Tensor near = Frames({7, 0, 3}, 3);
  const Tensor far = Frames({7, 0, 3}, 4);
  StreamSet set(model_, 3);
  TensorMap state;
  const Tensor first = set.Push({near, far, Ids(near)});
  EXPECT_TRUE(SameBits(Resume(model_, {near, far, Ids(near)}, state)[0], first));
  EXPECT_TRUE(SameBits(SequenceConcat({first, set.Finish(0), set.Finish(2)}),
                       model_(near, far, Ids(near))));
  EXPECT_ERROR(set.Push({near, Frames({3, 0, 7}, 4), Ids(near)}), "input 1 has the lengths");
  EXPECT_ERROR(set.Push(near), "takes 3 inputs");
}

using Controlled = std::function<Tensor(const Tensor& x, const Tensor& control)>;

// Each row is its own result, so the stream must give what the call gives for each value.
void ExpectFollows(const Controlled& code, const Shape& shape) {
  const Tensor x = Frames({6}, 1);
  const Tensor start = RandomTensor(shape, 2);
  const Function model = Compile(Parameters(), code, x, start);
  Stream stream(Reloaded(model), {.statics = {start}});
  for (const uint64_t seed : {2, 3, 4}) {
    const Tensor control = RandomTensor(shape, seed);
    EXPECT_FALSE(Allocates([&] {
      if (seed > 2) stream.SetControl(0, control.data<float>());
      stream.Push(x.data<float>());
    }));
    EXPECT_TRUE(std::ranges::equal(stream.output<float>(), model(x, control).data<float>()));
  }
  EXPECT_TRUE(SameBits(start, RandomTensor(shape, 2)));
}

TEST(Controls, ChangeBetweenPushesWithNoAllocation) {
  const Linear film(Parameters(), 3, 2 * kWidth);
  const Tensor tilt = RandomTensor({kWidth}, 5);
  ExpectFollows([](const Tensor& x, const Tensor& gain) { return x * gain; }, {});
  ExpectFollows([](const Tensor& x, const Tensor& gain) { return x * gain; }, {1, 1});
  ExpectFollows([&](const Tensor& x, const Tensor& db) { return x * Exp(Clamp(db, -1, 1) * tilt); },
                {});
  ExpectFollows(
      [&](const Tensor& x, const Tensor& knobs) {
        const std::vector<Tensor> half = Split(Tanh(film(knobs)), 2);
        return x * SequenceExpandAs(half[0], x) + half[1];
      },
      {1, 3});
  ExpectFollows(
      [&](const Tensor& x, const Tensor& knobs) {
        const auto function = [&](Step& step) {
          step.Output(Concat({step.Input(x), Sigmoid(film(step.Static(knobs)))}));
        };
        return DynamicRnn(x.lod(), function).outputs[0];
      },
      {1, 3});
  ExpectFollows(
      [](const Tensor& x, const Tensor& leak) {
        return WithinRows(Reshape(x, {-1, 4, 2}), [&](const Tensor& bands) {
          const auto function = [&](Step& step) {
            const StepMemory sum = step.Memory(2);
            sum.Update(Sigmoid(leak) * sum.previous() + step.Input(bands));
            step.Output(sum.previous());
          };
          return DynamicRnn(bands.lod(), function).outputs[0];
        });
      },
      {});
}

TEST(Controls, StartAMemoryThatHasHadNoRowYet) {
  const Parameters p;
  const Convolution ahead(p / "ahead", kWidth, kWidth, 5);
  const Gru gru(p / "gru", kWidth, 2);
  const Tensor x = Frames({6}, 1);
  const Tensor first = Tensor::Zeros({1, 2});
  const Tensor start = Tensor::Full({1, 2}, 0.5);
  const Function model = Compile(
      p, [&](const Tensor& y, const Tensor& h) { return gru(ahead(y), {.h = {h}}).output; }, x,
      first);
  for (const int64_t pushed : {0, 2, 3}) {
    Stream stream(model, {.statics = {first}});
    std::vector<float> all;
    stream.Push(x.data<float>().first(pushed * kWidth));
    Append(stream, all);
    stream.SetControl(0, start.data<float>());
    std::ranges::copy(Heard(stream, Slice(x, pushed, 6, 0), kWidth), std::back_inserter(all));
    EXPECT_EQ(all, model(x, pushed < 3 ? start : first).ToVector<float>()) << pushed;
  }
  StreamSet set(model, 1, {.statics = {first}});
  set.SetControl(0, start);
  EXPECT_TRUE(SameBits(set.Push(x), Slice(model(x, start), 0, 4, 0)));
}

TEST(Controls, DifferAmongTheStreamsOfASet) {
  const Tensor x = Frames({2, 3}, 1);
  const Function model =
      Compile(Parameters(), std::multiplies(), Frames({1}, 0), Tensor::Zeros({1, 1}));
  StreamSet set(model, 2, {.statics = {Tensor::Zeros({2, 1})}});
  const Tensor gains = Tensor::From<float>({2, -1}, {2, 1});
  set.SetControl(0, gains);
  EXPECT_TRUE(SameBits(set.Push(x), x * SequenceExpandAs(gains, x)));
}

TEST(Controls, RefuseWhatCannotChangeAndStayAsTheyWere) {
  const Tensor x = Frames({3}, 1);
  const auto stream_of = [&](const Controlled& code, const Tensor& control) {
    return Stream(Compile(Parameters(), code, x, control), {.statics = {control}});
  };
  const Tensor table = RandomTensor({2, kWidth}, 2);
  Stream voices =
      stream_of([&](const Tensor& y, const Tensor& id) { return y + Gather(table, id); },
                Tensor::From<int64_t>({0}));
  voices.SetControl<int64_t>(0, {1});
  EXPECT_ERROR(voices.SetControl<int64_t>(0, {2}), "Gather");
  EXPECT_ERROR(voices.SetControl<float>(0, {1}), "1 elements of int64");
  EXPECT_ERROR(voices.SetControl<int64_t>(1, {1}), "no item 1");
  voices.Push(x.data<float>());
  EXPECT_TRUE(
      std::ranges::equal(voices.output<float>(), (x + Slice(table, 1, 2, 0)).ToVector<float>()));

  const Tensor one = Tensor::Full({}, 1);
  Stream scaled =
      stream_of([&](const Tensor& y, const Tensor& t) { return Affine(y, table * t); }, one);
  EXPECT_ERROR(scaled.SetControl<float>(0, {2}), "statics[0] cannot change", "weight of Affine");
  Stream summed =
      stream_of([&](const Tensor& y, const Tensor& t) { return y * Sum(table * t); }, one);
  EXPECT_ERROR(summed.SetControl<float>(0, {2}), "Sum of it is not row-wise");
  Stream attends =
      stream_of([](const Tensor& y, const Tensor& keys) { return Attention(y, keys, keys); }, x);
  EXPECT_ERROR(attends.SetControl(0, x.data<float>()), "it has sequences");

  EXPECT_ERROR(Stream(Compile(Parameters(), std::multiplies(), x, one)), "input 1", ".statics");
}

}  // namespace
}  // namespace lode::testing
