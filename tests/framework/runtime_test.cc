// Random numbers, running out of memory, and living inside someone else's program.
#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <limits>
#include <set>
#include <sstream>
#include <thread>

#include "lode/framework/sanitizers.h"
#include "lode/lode.h"
#include "tests/testing.h"

namespace lode {
namespace {

using testing::RandomLoD;
using testing::RandomTensor;
using testing::SameBits;

constexpr bool kSanitized = internal::kAddressSanitizer || internal::kThreadSanitizer;

TEST(Random, IsAFunctionOfKeyAndPosition) {
  EXPECT_EQ(Random(1).Split("a").Bits(5), Random(1).Split("a").Bits(5));
  EXPECT_NE(Random(1).Split("a").Bits(5), Random(1).Split("b").Bits(5));
  const Tensor normal = RandomTensor({100'000}, 7, DType::kFloat64);
  EXPECT_NEAR(Mean(normal).Item<double>(), 0, 0.01);
  EXPECT_NEAR(Mean(normal * normal).Item<double>(), 1, 0.02);
  const std::vector<int64_t> order = Random(2).Permutation(100);
  EXPECT_EQ(std::set(order.begin(), order.end()).size(), 100);
  EXPECT_FALSE(std::ranges::is_sorted(order));
}

TEST(Pool, RunningOutLeavesTheTapeUsable) {
  if (kSanitized) GTEST_SKIP() << "A sanitizer ends the program instead.";
  Tape tape;
  const Tensor x = tape.Watch(Tensor::Full({1 << 23, 1}, 1));
  EXPECT_ERROR(x * Reshape(x, {1, -1}), "out of memory");
  EXPECT_EQ(Sum(tape.Backward(Sum(x))[x]).Item<float>(), 1 << 23);
}

class Host : public ::testing::Test {
 protected:
  Tensor Gradient() const {
    Tape tape;
    return tape.Backward(Sum(lstm_(x_).output))[parameters_.Get("weight_hh_l0")];
  }

  const Parameters parameters_{{.seed = 1}};
  const Lstm lstm_{parameters_, 48, 48, {.bidirectional = true}};
  const LoD lod_ = RandomLoD(1, 16, 20, 1);
  const Tensor x_ = RandomTensor({lod_.rows(), 48}, 1).WithLoD(lod_);
};

TEST_F(Host, EightThreadsServeWhileAnotherReloads) {
  const Parameters other({.seed = 2});
  const std::vector<Tensor> outputs = {Lstm(other, 48, 48, {.bidirectional = true})(x_).output,
                                       lstm_(x_).output};
  const std::vector<TensorMap> weights = {other.ToTensors(), parameters_.ToTensors()};
  const Parameter ones("ones", Tensor::Full({200, 200}, 1));
  std::atomic<int> serving = 8;
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int t = 0; t < 8; ++t) {
    threads.emplace_back([&, t] {
      const ThreadLimit limit(1 + t % 2);
      for (int request = 0; request < 20; ++request) {
        // A layer may get some tensors from each load, but each tensor is whole.
        EXPECT_LT(Max(Max(Abs(lstm_(x_).output), 1), 0).Item<float>(), 1);
        const Tensor row = MatMul(Tensor::Full({1, 200}, 1), ones);
        EXPECT_EQ(Max(row, 1).Item<float>(), Min(row, 1).Item<float>());
      }
      --serving;
    });
  }
  for (int round = 0; serving > 0; ++round) {
    EXPECT_TRUE(parameters_.Load(weights[round % 2]).ok());
    EXPECT_TRUE(SameBits(lstm_(x_).output, outputs[round % 2]));
    std::fill_n(internal::ParameterWriter(ones).data<float>(), 200 * 200,
                static_cast<float>(round % 7));
  }
}

TEST_F(Host, TasksInItsOwnArenaEachKeepTheirTape) {
  if (internal::kThreadSanitizer) GTEST_SKIP() << "The sanitizer cannot see inside TBB.";
  const Tensor expected = Gradient();
  tbb::task_arena(1).execute([] { EXPECT_EQ(ThreadCount(), 1); });
  tbb::task_arena(2).execute(
      [&] { tbb::parallel_for(0, 32, [&](int) { EXPECT_TRUE(SameBits(Gradient(), expected)); }); });
}

TEST_F(Host, KeepsItsFloatingPointMode) {
  const Tensor expected = Gradient();
  std::fesetround(FE_UPWARD);
  std::feclearexcept(FE_ALL_EXCEPT);
  const Tensor gradient = Gradient();
  EXPECT_EQ(std::fetestexcept(FE_OVERFLOW | FE_INVALID | FE_DIVBYZERO), 0);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(SameBits(gradient, expected));
  const volatile float smallest = std::numeric_limits<float>::min();
  EXPECT_GT(smallest / 2, 0);
  EXPECT_EQ((Tensor::Full({1}, smallest) / 2).Item<float>(), 0);
}

TEST_F(Host, ItsTasksKeepItsModeWhenLodeIsFirstToUseTbb) {
  if (internal::kThreadSanitizer) GTEST_SKIP() << "The sanitizer cannot see inside TBB.";
  SetThreadCount(2);
  for (const int rounding : {FE_TONEAREST, FE_UPWARD}) {
    // Each thread has an arena of its own.
    std::jthread([rounding] {
      const Tensor x = Tensor::Full({1000, 1000}, 1);
      std::fesetround(rounding);
      Tanh(x);
      tbb::parallel_for(0, 16, [rounding](int) {
        const volatile float smallest = std::numeric_limits<float>::min();
        EXPECT_GT(smallest / 2, 0);
        const volatile float one = 1;
        EXPECT_EQ(one + smallest > 1, rounding == FE_UPWARD);
      });
    });
  }
  SetThreadCount(0);
}

TEST_F(Host, ItsTasksMayEachTrainWithPrefetch) {
  if (internal::kThreadSanitizer) GTEST_SKIP() << "The sanitizer cannot see inside TBB.";
  SetThreadCount(4);
  tbb::task_arena(4).execute([] {
    tbb::parallel_for(0, 64, [](int) {
      Prefetch<Tensor> inputs(20, [](int64_t i) {
        std::this_thread::sleep_for(std::chrono::microseconds(100));
        return Tensor::Full({}, static_cast<double>(i));
      });
      for (int i = 0; i < 20; ++i) {
        Tape tape;
        const Tensor x = tape.Watch(inputs.Next());
        EXPECT_EQ(tape.Backward(x * x)[x].Item<float>(), 2 * i);
      }
    });
  });
  SetThreadCount(0);
}

TEST_F(Host, KeepsItsLoggerAndMayTakeOurs) {
  const std::shared_ptr<spdlog::logger> before = spdlog::default_logger();
  std::ostringstream lines;
  SetLogger(std::make_shared<spdlog::logger>(
      "host", std::make_shared<spdlog::sinks::ostream_sink_mt>(lines)));
  LogInfo("braces {} stay %s");
  SetLogger(nullptr);
  LogInfo("elsewhere");
  EXPECT_TRUE(lines.str().ends_with("braces {} stay %s\n"));
  EXPECT_EQ(spdlog::default_logger(), before);
  EXPECT_EQ(spdlog::get("lode"), nullptr);
}

}  // namespace
}  // namespace lode
