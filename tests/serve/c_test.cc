// The C API: called here, and as the shared library from C and from Python.
#include "lode/c.h"

#include <gmock/gmock.h>

#include <array>
#include <memory>
#include <thread>

#include "absl/strings/str_split.h"
#include "lode/framework/sanitizers.h"
#include "lode/lode.h"
#include "tests/examples/shell.h"

namespace lode::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using Model = std::unique_ptr<lode_model, decltype(&lode_model_free)>;
using Result = std::unique_ptr<lode_result, decltype(&lode_result_free)>;
using Live = std::unique_ptr<lode_stream, decltype(&lode_stream_free)>;

constexpr bool kSanitized = internal::kAddressSanitizer || internal::kThreadSanitizer;
const std::string kLibrary = "serve/liblode_c.so";

Tensor HostSequence(const Tensor& x) { return x.WithLoD(LoD::FromLengths({{x.dim(0)}})); }

Model Load(const Function& function) {
  EXPECT_EQ(function.Save(TempPath("model"), {{"by", "a test"}}), absl::OkStatus());
  return {lode_model_load(TempPath("model").c_str()), lode_model_free};
}

// Rows of 8 to rows of 3, with a latency of 2.
Function Causal() {
  const Parameters p;
  const Convolution conv(p / "conv", 8, 64, 5);
  const Lstm lstm(p / "lstm", 64, 16);
  const Mamba mamba(p / "mamba", 16);
  const TransformerEncoderLayer block(p / "block", 16, 2,
                                      {.feedforward = 512, .causal = true, .window = 9});
  const Linear out(p / "out", 16, 3);
  const auto model = [&](const Tensor& x) {
    return out(block(mamba(lstm(conv(x)).output).output));
  };
  return Compile(p, model, HostSequence(Tensor::Zeros({1, 8})));
}

// Ids to ids.
Function Tagger(const Tensor& example, bool bidirectional) {
  const Parameters p;
  const Embedding embed(p / "embed", 50, 8);
  const Gru gru(p / "gru", 8, 6, {.bidirectional = bidirectional});
  return Compile(p, [&](const Tensor& ids) { return Argmax(gru(embed(ids)).output); }, example);
}

template <class T>
Tensor FromC(const lode_tensor& x) {
  const Shape shape(absl::MakeSpan(x.shape, x.rank));
  return Tensor::From<T>(absl::MakeSpan(static_cast<const T*>(x.data), shape.elements()), shape);
}

#define EXPECT_FAILS(call, failure, part) \
  EXPECT_EQ(call, failure);               \
  EXPECT_THAT(lode_last_error(), HasSubstr(part))

TEST(C, StreamsAQuantizedModel) {
  const Parameters p;
  const Lstm lstm(p, 24, 32);
  const Tensor x = HostSequence(RandomTensor({7, 24}, 1));
  const Function function = Compile(p, [&](const Tensor& own) { return lstm(own).output; }, x);
  Quantize(function);
  const Model model = Load(function);
  const Live stream(lode_stream_create(model.get(), 7), lode_stream_free);
  const float* rows = nullptr;
  ASSERT_EQ(lode_stream_push(stream.get(), x.data<float>().data(), 7, &rows), 7);
  EXPECT_TRUE(SameBits(Tensor::From(absl::MakeSpan(rows, 7 * 32), {7, 32}), function(x)));
}

TEST(C, RunsNestedBatchesOfSeveralInputsAndOutputs) {
  const Parameters p;
  const Embedding embed(p / "embed", 50, 4);
  const Lstm lstm(p / "lstm", 4, 3, {.bidirectional = true});
  const auto code = [&](const Tensor& ids, const Tensor& gains) {
    const RecurrentResult y = lstm(embed(ids));
    return std::vector{Argmax(y.output), SequencePool(y.final, Pool::kSum) * gains};
  };
  const std::vector<int64_t> lengths = {2, 0, 1, 3, 0, 2};
  const Tensor ids =
      Tensor::From<int64_t>({4, 8, 15, 16, 23}).WithLoD(LoD::FromLengths({{2, 0, 1}, {3, 0, 2}}));
  const Tensor gains = RandomTensor({3, 6}, 1);
  Model model = Load(Compile(p, code, ids, gains));
  EXPECT_EQ(lode_model_inputs(model.get()), 2);
  EXPECT_EQ(lode_model_outputs(model.get()), 2);
  EXPECT_EQ(lode_model_input(model.get(), 0)->levels, 2);
  EXPECT_THAT(absl::MakeSpan(lode_model_output(model.get(), 1)->shape, 2), ElementsAre(-1, 6));
  EXPECT_STREQ(lode_model_metadata(model.get(), "by"), "a test");
  EXPECT_EQ(lode_version(), kVersion);

  const std::vector<lode_tensor> inputs = {
      {ids.data<int64_t>().data(), LODE_INT64, 1, ids.shape().begin(), 2, 3, lengths.data()},
      {gains.data<float>().data(), LODE_FLOAT32, 2, gains.shape().begin()}};
  const Result result(lode_model_run(model.get(), inputs.data(), 2), lode_result_free);
  model.reset();
  ASSERT_NE(result, nullptr) << lode_last_error();
  const lode_tensor& tags = *lode_result_output(result.get(), 0);
  EXPECT_EQ(tags.dtype, LODE_INT64);
  EXPECT_EQ(tags.sequences, 3);
  EXPECT_EQ(absl::MakeSpan(tags.lengths, 6), absl::MakeConstSpan(lengths));
  EXPECT_TRUE(SameBits(FromC<int64_t>(tags), code(ids, gains)[0]));
  EXPECT_TRUE(SameBits(FromC<float>(*lode_result_output(result.get(), 1)), code(ids, gains)[1]));
  EXPECT_FAILS(lode_result_output(result.get(), 2), nullptr, "2 is not below 2");
}

TEST(C, SaysWhatIsWrongWithABatch) {
  const Model model = Load(Tagger(Ragged<int64_t>({{0}}), true));
  const auto run = [&](
                       std::vector<int64_t> ids, std::vector<int64_t> lengths,
                       const std::function<void(lode_tensor&)>& change = [](lode_tensor&) {}) {
    const int64_t rows = std::ssize(ids);
    lode_tensor x = {ids.data(), LODE_INT64, 1, &rows, 1, std::ssize(lengths), lengths.data()};
    change(x);
    return Result(lode_model_run(model.get(), &x, 1), lode_result_free);
  };
  EXPECT_NE(run({}, {}), nullptr) << lode_last_error();
  EXPECT_FAILS(run({50}, {1}), nullptr, "50");
  EXPECT_FAILS(run({1, 2}, {3}), nullptr, "3");
  EXPECT_FAILS(run({1, 2}, {3, -1}), nullptr, "-1");
  EXPECT_FAILS(run({1}, {1}, [](lode_tensor& x) { x.dtype = 9; }), nullptr, "must be int64");
  EXPECT_FAILS(run({1}, {1}, [](lode_tensor& x) { x.levels = 2; }), nullptr, "2 levels");
  EXPECT_FAILS(run({1}, {1}, [](lode_tensor& x) { x.sequences = -1; }), nullptr, "-1 sequences");
  EXPECT_FAILS(run({1}, {1}, [](lode_tensor& x) { x.data = nullptr; }), nullptr,
               "data: it is NULL");
  EXPECT_FAILS(lode_model_run(model.get(), nullptr, 0), nullptr, "takes 1 inputs");
  EXPECT_FAILS(lode_model_metadata(model.get(), "absent"), nullptr, "absent");
  EXPECT_FAILS(lode_stream_create(model.get(), 4), nullptr, "revers");
}

TEST(C, SaysWhatIsWrongWithAFileForEachThread) {
  EXPECT_FAILS(lode_model_load(nullptr), nullptr, "path: it is NULL");
  EXPECT_FAILS(lode_model_load(FileWith("not a model, but long enough").c_str()), nullptr,
               "input: ");
  EXPECT_FAILS(lode_model_load(TempPath("absent").c_str()), nullptr, "absent: cannot open");
  std::jthread([] {
    EXPECT_STREQ(lode_last_error(), "");
    EXPECT_FAILS(lode_stream_reset(nullptr), -1, "stream: it is NULL");
  }).join();
  EXPECT_THAT(lode_last_error(), HasSubstr("absent"));
}

TEST(C, StreamsIdsAndCopiesAState) {
  const Tensor ids = Ragged<int64_t>({{4, 8, 15, 16, 23, 42, 7}});
  const Function tagger = Tagger(ids, false);
  const Model model = Load(tagger);
  const Live first(lode_stream_create(model.get(), 4), lode_stream_free);
  const Live second(lode_stream_create(model.get(), 4), lode_stream_free);
  const int64_t* frames = ids.data<int64_t>().data();
  const void* rows = nullptr;
  EXPECT_FAILS(lode_stream_push(first.get(), nullptr, 0, nullptr), -1, "lode_stream_push_any");
  EXPECT_EQ(lode_stream_push_any(second.get(), frames, 7, &rows), 7);
  EXPECT_EQ(absl::MakeSpan(static_cast<const int64_t*>(rows), 7), tagger(ids).data<int64_t>());
  EXPECT_FAILS(lode_stream_push_any(first.get(), frames, -1, &rows), -1, "-1");
  EXPECT_FAILS(lode_stream_push_any(first.get(), nullptr, 1, &rows), -1, "frames: it is NULL");
  EXPECT_EQ(lode_stream_push_any(first.get(), nullptr, 0, &rows), 0);
  EXPECT_EQ(lode_stream_push_any(first.get(), frames, 3, &rows), 3);
  EXPECT_EQ(lode_stream_copy(second.get(), first.get()), 0);
  ASSERT_EQ(lode_stream_push_any(second.get(), frames + 3, 4, &rows), 4);
  const Tensor whole = tagger(ids);
  EXPECT_EQ(absl::MakeSpan(static_cast<const int64_t*>(rows), 4), whole.data<int64_t>().subspan(3));
  EXPECT_EQ(lode_stream_finish_any(second.get(), &rows), 0);
  EXPECT_FAILS(lode_stream_create(model.get(), -1), nullptr, "max_block");
}

TEST(C, StreamsSeveralSignalsToSeveralOutputsUnderAControl) {
  const Parameters p;
  const Gru gru(p / "gru", 2, 3);
  const Convolution down(p / "down", 3, 1, 3, {.stride = 2});
  const auto code = [&](const Tensor& left, const Tensor& right, const Tensor& gain) {
    const Tensor y = gru(Concat({left, right})).output * gain;
    return std::vector{y, down(y)};
  };
  const Tensor left = HostSequence(RandomTensor({6, 1}, 1));
  const Tensor right = HostSequence(RandomTensor({6, 1}, 2));
  const Function function = Compile(p, code, left, right, Tensor::Full({}, 1));
  ASSERT_OK(
      function.WithNames({"left", "right", "gain"}, {"wet", "level"}).Save(TempPath("model")));
  const std::string file = Bytes(TempPath("model"));
  const Model model(lode_model_load_from_memory(file.data(), std::ssize(file)), lode_model_free);
  EXPECT_FAILS(lode_model_load_from_memory(file.data(), 100), nullptr, "cut short");
  EXPECT_STREQ(lode_model_input_name(model.get(), 2), "gain");
  EXPECT_STREQ(lode_model_output_name(model.get(), 1), "level");
  EXPECT_FAILS(lode_model_output_name(model.get(), 2), nullptr, "2 is not below 2");

  const float one = 1;
  const float half = 0.5;
  const lode_tensor control = {&one, LODE_FLOAT32};
  const auto create = [&] {
    return Live(lode_stream_create_with_controls(model.get(), 4, 16, &control, 1),
                lode_stream_free);
  };
  const Live stream = create();
  lode_rate rate = {};
  ASSERT_EQ(lode_stream_rate(stream.get(), 1, &rate), 0);
  EXPECT_THAT((std::array{rate.rows, rate.frames, rate.latency}), ElementsAre(1, 2, 1));
  const auto push = [&](const Live& own, int64_t first, int64_t count) {
    const std::array<const void*, 2> signals = {&left.data<float>()[first],
                                                &right.data<float>()[first]};
    return lode_stream_set_control(own.get(), 0, &half, 1) +
           lode_stream_push_all(own.get(), signals.data(), count);
  };
  ASSERT_EQ(push(stream, 0, 2), 0) << lode_last_error();
  EXPECT_FAILS(lode_stream_push(stream.get(), &one, 1, nullptr), -1, "lode_stream_push_all");
  EXPECT_FAILS(lode_stream_set_control(stream.get(), 1, &one, 1), -1, "1 is not below 1");

  std::string state(lode_stream_save_state(stream.get(), nullptr, 0), 0);
  ASSERT_EQ(lode_stream_save_state(stream.get(), state.data(), std::ssize(state)),
            std::ssize(state));
  EXPECT_TRUE(ParseTensors(state).value().contains("memory.0"));
  const Live later = create();
  EXPECT_FAILS(lode_stream_restore_state(later.get(), state.data(), std::ssize(state) - 1), -1,
               "cut short");
  EXPECT_FAILS(lode_stream_restore_state(later.get(), file.data(), std::ssize(file)), -1,
               "does not fit");
  ASSERT_EQ(lode_stream_restore_state(later.get(), state.data(), std::ssize(state)), 0);
  ASSERT_EQ(push(later, 2, 4), 0);
  const std::vector<Tensor> whole = code(left, right, Tensor::Full({}, 0.5));
  const void* rows = nullptr;
  ASSERT_EQ(lode_stream_output(later.get(), 0, &rows), 4);
  EXPECT_EQ(absl::MakeSpan(static_cast<const float*>(rows), 12), whole[0].data<float>().subspan(6));
  ASSERT_EQ(lode_stream_output(later.get(), 1, &rows), 2);
  EXPECT_EQ(absl::MakeSpan(static_cast<const float*>(rows), 2), whole[1].data<float>().subspan(1));
}

std::string_view BytesOf(const Tensor& x) {
  return {reinterpret_cast<const char*>(x.data<float>().data()), x.size() * sizeof(float)};
}

TEST(SharedLibrary, StreamsFromCWithTheBitsOfTheWholeCall) {
  const Function causal = Causal();
  const Model model = Load(causal);
  EXPECT_EQ(lode_stream_latency(Live(lode_stream_create(model.get(), 1), lode_stream_free).get()),
            2);
  const Tensor x = HostSequence(RandomTensor({150, 8}, 1));
  FileWith(BytesOf(x));
  EXPECT_TRUE(Output("examples/c_host $T/model <$T/input") == BytesOf(causal(x)));
  EXPECT_TRUE(Fails("examples/c_host $T/absent", {"absent", "No such file"}));
}

TEST(SharedLibrary, RunsABatchFromPython) {
  if (kSanitized) GTEST_SKIP() << "Python cannot load a library that has a sanitizer.";
  const Tensor ids = Ragged<int64_t>({{4, 8, 15}, {}, {16}});
  const Function tagger = Tagger(ids, true);
  Load(tagger);
  const std::vector<int64_t> tags = tagger(ids).ToVector<int64_t>();
  const std::string host = "/usr/bin/python3 examples/ctypes_host.py " + kLibrary + " $T/model ";
  EXPECT_EQ(
      Output(host + "'[[4, 8, 15], [], [16]]'"),
      internal::Text("[[", tags[0], ", ", tags[1], ", ", tags[2], "], [], [", tags[3], "]]\n"));
  EXPECT_TRUE(Fails(host + "'[[50]]'", {"RuntimeError", "Lookup", "50"}));
}

TEST(SharedLibrary, ANewThreadStreamsWithNoAllocationAndNoLock) {
  if (kSanitized) GTEST_SKIP() << "The host replaces malloc, and so does the sanitizer.";
  Load(Causal());
  EXPECT_THAT(Output("tests/serve/plugin_host " + kLibrary + " $T/model"),
              StartsWith("streaming: 264 rows, 0 allocations, 0 locks\n"
                         "a batch: allocations, locks\n"
                         "threads besides the host's: 0\n" +
                         std::string(ThreadCount() > 1 ? "when asked: 1\n" : "")));
}

TEST(SharedLibrary, CanBeUnloadedAgainAndAgain) {
  if (kSanitized) GTEST_SKIP() << "The host replaces malloc, and so does the sanitizer.";
  Load(Causal());
  EXPECT_EQ(Output("tests/serve/plugin_host " + kLibrary + " $T/model cycle"),
            "on 1: flat, unloaded\non 2: flat, stays\n");
}

TEST(SharedLibrary, ExportsOnlyItsApiAndLinksLittle) {
  const std::vector<std::string> names =
      absl::StrSplit(Output("nm -D --defined-only --extern-only --format=just-symbols " + kLibrary),
                     '\n', absl::SkipEmpty());
  EXPECT_THAT(names, ::testing::Contains("lode_stream_push"));
  EXPECT_THAT(names, ::testing::Each(StartsWith("lode_")));
  if (kSanitized) GTEST_SKIP() << "The sanitizer's tables keep unused code from being dropped.";
  // Each of those brings more: the first twenty.
  for (const char* unused : {"absl_status", "absl_hash", "spdlog"})
    EXPECT_THAT(Output("ldd " + kLibrary), ::testing::Not(HasSubstr(unused)));
}

}  // namespace
}  // namespace lode::testing
