// Streams of whole models: whatever the model and however it is cut, the bits are the call's.
#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <thread>

#include "lode/framework/sanitizers.h"
#include "lode/lode.h"
#include "tests/allocations.h"
#include "tests/graph/reloaded.h"
#include "tests/rnn/random_models.h"
#include "tests/testing.h"

namespace {
std::atomic<int64_t> locks = 0;
}

// The thread sanitizer must see the locks itself.
#if !defined(__SANITIZE_THREAD__) && !LODE_HAS_FEATURE(thread_sanitizer)
extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) {  // NOLINT: the system's name.
  ++locks;
  return reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"))(mutex);
}
#endif

namespace lode::testing {
namespace {

// The part [begins, ends) of each sequence.
Tensor Part(const Tensor& x, const std::vector<int64_t>& begins, std::vector<int64_t> ends) {
  std::ranges::transform(ends, begins, ends.begin(), std::minus());
  return SequenceSlice(x, Tensor::From<int64_t>(begins), Tensor::From<int64_t>(ends));
}

// Calls `take` with pieces of `x`, some of whose sequences are empty.
void InPieces(const Tensor& x, Draws& draw, const std::function<void(const Tensor&)>& take) {
  const std::vector<int64_t> lengths = x.lod().Lengths(0);
  for (std::vector<int64_t> begins(lengths.size()), ends = begins; ends != lengths; begins = ends) {
    for (size_t s = 0; s < ends.size(); ++s) ends[s] = std::min(lengths[s], ends[s] + draw(12));
    take(Part(x, begins, ends));
  }
}

template <class T>
void ExpectStreams(uint64_t seed) {
  SCOPED_TRACE(seed);
  Draws draw(seed + 1000);
  const Function model = RandomModel(seed, kDTypeOf<T>);
  const int64_t max_block = std::array{1, 3, 16, 50}[draw(4)];
  Stream stream(model, {.max_block = max_block, .capacity = 300});
  Stream twin(testing::Reloaded(model), {.max_block = max_block, .capacity = 300});
  TensorMap state = stream.state();
  for (const int64_t length : {draw(70), draw(4)}) {
    const Tensor x = Frames({length}, seed, kDTypeOf<T>);
    const Tensor whole = model(x);
    std::vector<T> rows;
    rows.reserve(whole.size());
    const auto run = [&] {
      const int64_t before = locks;
      const auto collect = [&] {
        const absl::Span<const T> more = stream.output<T>();
        rows.insert(rows.end(), more.begin(), more.end());
      };
      for (int64_t done = 0, count = 0; done < length; done += count) {
        count = std::min(length - done, draw(max_block + 1));
        stream.Push(x.data<T>().subspan(done * kWidth, count * kWidth));
        collect();
        const int64_t beyond = done + count - 1 - stream.latency();
        const int64_t due = ((beyond + 1) * stream.rows_per_stride() - 1) / stream.stride() + 1;
        EXPECT_GE(std::ssize(rows), beyond < 0 ? 0 : due * kWidth);
        const int64_t way = draw(8);
        if (way == 0) twin.CopyStateFrom(stream);
        if (way == 1) stream.ReadState(state);
        EXPECT_TRUE(way != 1 || twin.Restore(state).ok());
        if (way <= 1) std::swap(stream, twin);
      }
      stream.Finish();
      collect();
      EXPECT_EQ(locks, before);
    };
    std::thread([&] { EXPECT_FALSE(Allocates(run)); }).join();
    ASSERT_EQ(std::ssize(rows), whole.size());
    EXPECT_TRUE(SameBits(Tensor::From<T>(rows, whole.shape()), whole));
  }
}

TEST(CausalModels, StreamWithTheBitsOfTheWholeCallAndNoAllocationOrLock) {
  for (uint64_t seed = 0; seed < 70; ++seed) ExpectStreams<float>(seed);
  for (uint64_t seed = 70; seed < 80; ++seed) ExpectStreams<double>(seed);
  const int64_t before = locks;
  GetMemoryUse();
  EXPECT_TRUE(internal::kThreadSanitizer || locks > before);
}

TEST(CausalModels, TellTheirTrueLatency) {
  for (uint64_t seed = 300; seed < 340; ++seed) {
    Stream stream(RandomModel(seed), {.max_block = 1});
    int64_t rows = 0;
    int64_t longest = -1;
    for (int64_t frame = 0; frame <= stream.latency() + 30; ++frame) {
      stream.Push(Frames({1}, frame).data<float>());
      if (stream.output<float>().empty()) continue;
      longest = std::max(longest, frame - rows * stream.stride() / stream.rows_per_stride());
      rows += std::ssize(stream.output<float>()) / kWidth;
    }
    EXPECT_EQ(longest, stream.latency()) << seed;
  }
}

// The tests above would pass, too, on models that left some op out.
TEST(CausalModels, DrawEveryOpForAudio) {
  std::string ops;
  for (uint64_t seed = 0; seed < 70; ++seed) ops += internal::Text(RandomModel(seed).Explain());
  for (const char* op :
       {"SequenceConv2d", "SequenceConvTransposed(", "SequenceConvTransposed2d", "MaxPool1d",
        "MaxPool2d", "SequenceExtend", " Spectrum", "OverlapAdd", "SequenceReshape"}) {
    EXPECT_TRUE(ops.find(op) != std::string::npos) << op;
  }
}

TEST(CausalModels, TakeOnlyTheirOwnStates) {
  const Tensor x = Frames({5}, 1);
  const auto model = [&](const Parameters& p, double scale = 1) {
    const Gru gru(p, kWidth, kWidth);
    return Compile(p, [&](const Tensor& x) { return gru(x * scale).output; }, x);
  };
  const Parameters own({.seed = 1});
  const Function first = model(own);
  Stream stream(first);
  stream.Push(x.data<float>());
  TensorMap state = ParseTensors(SerializeTensors(stream.state()).value()).value();

  EXPECT_TRUE(Stream(model(Parameters({.seed = 1}))).Restore(state).ok());
  const Function other_weights = model(Parameters({.seed = 2}));
  const Function other_ops = model(Parameters({.seed = 1}), 2);
  EXPECT_REFUSED(Stream(other_weights).Restore(state), "other weights", "function weights");
  EXPECT_REFUSED(StreamSet(other_weights, 1).Restore(state), "other weights");
  EXPECT_ERROR(Stream(other_weights).CopyStateFrom(stream), "another model");
  EXPECT_REFUSED(Stream(other_ops).Restore(state), "other");
  const Function bent = Compile(own, [&](const Tensor& x) { return Tanh(first(x)); }, x);
  EXPECT_REFUSED(Stream(bent).Restore(state), "other ops");
  EXPECT_ERROR(Resume(bent, x, state), "Resume", "other ops");

  // The same model, trained a little more.
  own.Get("bias_hh_l0").Assign(Tensor::Zeros({3 * kWidth}));
  EXPECT_TRUE(Stream(first).Restore(state).ok());
  Stream(first).CopyStateFrom(stream);
  // A state that does not name its model.
  state.metadata.clear();
  EXPECT_TRUE(Stream(other_weights).Restore(state).ok());

  const auto step_stream = [](uint64_t seed) {
    const Gru gru(Parameters({.seed = seed}), kWidth, kWidth);
    return Stream({kWidth},
                  [&](Step& step, const Tensor& frame) { step.Output(gru(step, frame)); });
  };
  EXPECT_TRUE(step_stream(1).Restore(step_stream(1).state()).ok());
  EXPECT_REFUSED(step_stream(1).Restore(step_stream(2).state()), "other weights");
}

TEST(CausalModels, RunInSetsAndInWindowsWithOneState) {
  for (uint64_t seed = 100; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    Draws draw(seed);
    const Function model = RandomModel(seed);
    const Tensor x = Frames({draw(40), 0, draw(40), draw(5)}, seed);
    StreamSet set(model, 4, {.capacity = 200});
    TensorMap state;
    std::vector<Tensor> parts;
    InPieces(x, draw, [&](const Tensor& piece) {
      parts.push_back(set.Push(piece));
      const Tensor resumed = Resume(model, piece, state)[0];
      EXPECT_TRUE(SameBits(resumed, parts.back()));
      EXPECT_EQ(resumed.lod(), parts.back().lod());
      const int64_t way = draw(4);
      if (way == 0) state = set.state();
      EXPECT_TRUE(way != 1 || set.Restore(state).ok());
    });
    for (int64_t s = 0; s < 4; ++s) parts.push_back(set.Finish(s));
    const Tensor all = SequenceConcat(parts);
    EXPECT_TRUE(SameBits(all, model(x)));
    EXPECT_EQ(all.lod(), model(x).lod());
  }
}

TEST(CausalModels, GetTheGradientOfEachWindow) {
  for (uint64_t seed = 200; seed < 212; ++seed) {
    SCOPED_TRACE(seed);
    const Function model = RandomModel(seed, DType::kFloat64);
    TensorMap state;
    Resume(model, Frames({9, 0}, 1, DType::kFloat64), state);
    const auto window = [&](const std::vector<Tensor>& x) {
      TensorMap own = state;
      return Resume(model, x[0], own)[0];
    };
    const GradientCheck check = CheckGradient(window, {Frames({2, 3}, 2, DType::kFloat64)});
    EXPECT_TRUE(check) << check.message;
  }
}

class Causal : public ::testing::Test {
 protected:
  Function Of(const Layer& layer) const { return Compile(p_, layer, Frames({9}, 0)); }

  const Parameters p_;
  const Lstm lstm_{p_ / "lstm", kWidth, kWidth};
  const Convolution past_{p_ / "past", kWidth, kWidth, 3, {.causal = true}};
};

TEST_F(Causal, TrainInWindowsWithCurrentWeightsAndDropout) {
  const Function model = Of([&](const Tensor& x) { return lstm_(Dropout(past_(x), 0.1)).output; });
  Adam adam(p_, {.learning_rate = 0.02});
  Checkpoint checkpoint;
  std::vector<double> losses(30);
  for (size_t i = 0; i < losses.size(); ++i) {
    Tape tape;
    const Tensor x = Frames({8, 5}, i);
    const Tensor loss = Mean(Pow(Resume(model, x, checkpoint.extra)[0] - 0.5, 2));
    losses[i] = Values(loss)[0];
    adam.Step(tape.Backward(loss));
    checkpoint = *Checkpoint::FromTensors(checkpoint.ToTensors());
  }
  EXPECT_LT(losses.back(), losses[0] / 4);
  EXPECT_TRUE(Holds(checkpoint.extra.at("frames"), {240, 150}));
}

TEST_F(Causal, RefuseByNameWhatNeedsTheFuture) {
  const Lstm both(p_ / "both", kWidth, 2, {.bidirectional = true});
  EXPECT_ERROR(Stream(Of([&](const Tensor& x) { return both(x).output; })),
               "Stream: DynamicRnn cannot stream", "reversed", "Convolution");
  EXPECT_ERROR(Stream(Of([&](const Tensor& x) { return lstm_(x).final; })), "final memory");
  EXPECT_ERROR(Stream(Of([](const Tensor& x) { return SequencePool(x, Pool::kMax); })),
               "SequencePool cannot stream", "SequenceCumulativeSum");
  EXPECT_ERROR(Stream(Of([](const Tensor& x) { return x - Mean(x); })), "Mean cannot stream");
  EXPECT_ERROR(Stream(Of([](const Tensor& x) { return x * (1 + Sum(x)); })), "Sum cannot stream");
  EXPECT_ERROR(StreamSet(Of([](const Tensor& x) { return SequenceReverse(x); }), 2),
               "StreamSet: SequenceReverse cannot stream");
  EXPECT_ERROR(Stream(Of([](const Tensor& x) { return Attention(x, x, x); })), "Attention",
               ".causal");
  EXPECT_ERROR(Stream(Compile(p_, Tanh, RandomTensor({2, 3}, 0))), "one LoD level");
  const Function sum = Compile(p_, std::plus(), Frames({1}, 0), Frames({1}, 0));
  EXPECT_ERROR(Stream(sum, {.statics = {Frames({1}, 0)}}), "Add cannot stream", "push both");
  EXPECT_ERROR(Stream(Function()), "undefined");
}

TEST_F(Causal, RefuseOperandsThatAreOutOfTheirRoles) {
  const Tensor fixed = Frames({4}, 5);
  const auto refuses = [&](const Layer& layer, const std::string& op, const std::string& why) {
    const Function model = Compile(p_, layer, Frames({}, 0));
    TensorMap state;
    EXPECT_ERROR(Stream{model}, op + " cannot stream", why);
    EXPECT_ERROR(Resume(model, Frames({4}, 1), state), op + " cannot stream", why);
  };
  refuses([&](const Tensor& x) { return Attention(x, fixed, fixed, {.causal = true}); },
          "Attention", "must follow");
  refuses([&](const Tensor& x) { return Attention(fixed, x, x, {.causal = true}); }, "Attention",
          "must follow");
  refuses([](const Tensor& x) { return SequenceConv(x, Reshape(x, {-1, kWidth, 1}).WithLoD({})); },
          "SequenceConv", "its weights");
  const auto beside = [](const Tensor& x, const std::function<Tensor(Step&)>& other) {
    return DynamicRnn(x.lod(), [&](Step& step) { step.Output(step.Input(x) + other(step)); })
        .outputs[0];
  };
  refuses([&](const Tensor& x) { return beside(x, [&](Step& step) { return step.Input(fixed); }); },
          "DynamicRnn", "does not follow");
  const auto looks_back = [&](const Tensor& x) {
    const Tensor table = x.WithLoD({});
    const Tensor first = SequencePositions(x) * 0;
    return beside(x, [&](Step& step) { return Gather(table, step.Input(first)); });
  };
  refuses(looks_back, "DynamicRnn", "reads a whole sequence");
}

TEST_F(Causal, RefuseASizeThatTheValuesOfWeightsDecide) {
  const Parameter count = p_.Add("count", {1}, init::Constant(5));
  const Function model = Of([&](const Tensor& x) {
    const Tensor ones = Cast(SequenceMask(Cast(count.value(), DType::kInt64)), x.dtype());
    return Sum(Slice(x, 0, 1) * ones, 1);
  });
  TensorMap state;
  EXPECT_ERROR(Stream{model}, "SequenceMask", "[1, 5]", "cannot stream");
  EXPECT_ERROR(Resume(model, Frames({4}, 1), state), "SequenceMask", "cannot stream");
}

TEST_F(Causal, TakeRowsThatHaveLostTheirLoD) {
  const Function model = Of([](const Tensor& x) {
    const Tensor bare = Tanh(x.WithLoD({}));
    const Tensor again =
        SequenceConv(Exp(bare).WithLoD(x.lod()), RandomTensor({kWidth, kWidth, 1}, 2));
    return Attention(again, Maximum(x, bare), bare, {.causal = true}) * bare;
  });
  const Tensor x = Frames({300}, 1);
  Stream stream(model, {.max_block = 300});
  stream.Push(x.data<float>());
  EXPECT_TRUE(std::ranges::equal(stream.output<float>(), model(x).data<float>()));
  TensorMap state;
  EXPECT_EQ(Resume(model, x, state)[0].ToVector<float>(), model(x).ToVector<float>());
}

TEST_F(Causal, CheckWhatTheyArePushed) {
  const Function model = Of([](const Tensor& x) { return Attention(x, x, x, {.causal = true}); });
  EXPECT_ERROR(Stream(model, {.max_block = 0}), "max_block");
  Stream stream(model, {.max_block = 4, .capacity = 6});
  const Tensor x = Frames({6}, 1);
  const auto frames = [&](size_t first, size_t count) {
    return x.data<float>().subspan(first * kWidth, count * kWidth);
  };
  EXPECT_ERROR(stream.Push<float>({1, 2}), "a frame has 8");
  stream.Push(frames(0, 4));
  EXPECT_ERROR(stream.Push(frames(0, 3)), "more than 6", "capacity", ".window");
  stream.Push(frames(4, 2));
  EXPECT_TRUE(std::ranges::equal(stream.output<float>(), model(x).data<float>().subspan(32)));

  EXPECT_TRUE(Stream(model, {.capacity = 9}).Restore(stream.state()).ok());
  EXPECT_FALSE(Stream(model, {.capacity = 5}).Restore(stream.state()).ok());
  Stream other(Of(OutputOf(lstm_)));
  EXPECT_EQ(other.Restore(stream.state()).message(),
            "the state does not fit the model: it has no memory.0");
  EXPECT_ERROR(other.CopyStateFrom(stream), "another model");
  stream.Reset();
  EXPECT_TRUE(stream.output<float>().empty());

  StreamSet set(model, 2);
  EXPECT_ERROR(set.Push(x), "2 streams", "given 1");
  EXPECT_ERROR(set.Push(Cast(x, DType::kFloat64)), "float32 [*, 8]");
  EXPECT_ERROR(set.Reset(2), "no stream 2");
}

TEST_F(Causal, SurviveABadIdOrSaySo) {
  const Tensor table = RandomTensor({3, kWidth}, 1);
  const Tensor ids = Ragged<int64_t>({{1, 3, 2}});
  const auto embed = [&](const Tensor& id) { return Gather(table, id - 1); };
  const Function early =
      Compile(p_, [&](const Tensor& id) { return lstm_(past_(embed(id))).output; }, ids);
  Stream stream(early);
  stream.Push<int64_t>({1, 3});
  EXPECT_ERROR(stream.Push<int64_t>({2, 9}), "Gather");
  stream.Push<int64_t>({2});
  EXPECT_TRUE(std::ranges::equal(stream.output<float>(), early(ids).data<float>().subspan(16)));

  const auto afterwards = [&](const Tensor& id) {
    const Tensor remembered = lstm_(embed(id)).output;
    return remembered + embed(id + 1);
  };
  Stream late(Compile(p_, afterwards, Ragged<int64_t>({{1, 2}})));
  EXPECT_ERROR(late.Push<int64_t>({3}), "Gather");
  EXPECT_ERROR(late.Push<int64_t>({1}), "half way", "Reset");
  late.Reset();
  late.Push<int64_t>({1});
}

TEST_F(Causal, GiveEachResultOnItsOwnClockFromAFile) {
  const Convolution down(p_ / "down", kWidth, 2, 5, {.stride = 2, .padding = 2});
  const auto both = [&](const Tensor& x) {
    return std::vector{Argmax(lstm_(x).output), down(x), x};
  };
  const std::string path = ::testing::TempDir() + "/both.safetensors";
  ASSERT_TRUE(Compile(p_, both, Frames({1}, 0)).Save(path).ok());
  const Tensor x = Frames({300}, 1);
  StreamSet set(*LoadFunction(path), 1);
  EXPECT_TRUE(SameBits(set.Push(x), both(x)[0]));
  EXPECT_TRUE(SameBits(set.outputs()[1], Slice(both(x)[1], 0, 149, 0)));
  EXPECT_TRUE(SameBits(set.outputs()[2], x));
  const Stream stream(*LoadFunction(path));
  EXPECT_EQ(stream.latency(1), 2);
  EXPECT_EQ(stream.stride(1), 2);
}

}  // namespace
}  // namespace lode::testing
