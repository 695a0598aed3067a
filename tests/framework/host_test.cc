// What a host may do around Lode: fork, and serve from threads of its own.
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <set>
#include <thread>

#include "lode/framework/sanitizers.h"
#include "lode/framework/thread_state.h"
#include "lode/lode.h"
#include "tests/testing.h"

namespace lode {
namespace {

using testing::RandomTensor;
using testing::SameBits;

// Calls `work` again and again on another thread, while it lives.
std::jthread Busy(std::function<void()> work) {
  return std::jthread([work = std::move(work)](const std::stop_token& stop) {
    while (!stop.stop_requested()) work();
  });
}

TEST(Fork, TheChildRunsWhateverTheParentsThreadsWereDoing) {
  if (internal::kAddressSanitizer || internal::kThreadSanitizer) {
    GTEST_SKIP() << "A sanitizer's own locks may be taken in the child.";
  }
  const Parameters p;
  const Gru gru(p, 64, 64);
  const Tensor x = RandomTensor({96, 64}, 1).WithLoD(LoD::FromLengths({{24, 24, 24, 24}}));
  const Function model = Compile(p, [&](const Tensor& x) { return gru(x).output; }, x);
  const Tensor expected = model(x);
  const TensorMap weights = p.ToTensors();
  const std::jthread server = Busy([&] { model(x); });
  const std::jthread allocator = Busy([] { Tensor::Zeros({300}); });
  const std::jthread loader = Busy([&] { p.Load(weights).IgnoreError(); });
  for (int i = 0; i < 100; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      const Tape tape;
      _exit(SameBits(model(x), expected) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0) << "child " << i;
  }
}

TEST(ThreadState, IsEachThreadsOwnHoweverManyLendOne) {
  constexpr int kThreads = 200;
  std::latch all_have_lent(kThreads);
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      using internal::ThreadState;
      const ThreadState* own = &ThreadState::Current();
      ThreadState outer;
      ThreadState inner;
      {
        const ThreadState::Lend first(outer);
        {
          const ThreadState::Lend second(inner);
          all_have_lent.arrive_and_wait();
          EXPECT_EQ(&ThreadState::Current(), &inner);
        }
        EXPECT_EQ(&ThreadState::Current(), &outer);
      }
      EXPECT_EQ(&ThreadState::Current(), own);
    });
  }
}

TEST(Sample, DiffersBetweenThreadsUnlessTheyShareASeed) {
  const Parameters p;
  const Embedding table(p, 30, 30);
  const Tensor prompt = Ragged<int64_t>({{1}});
  const Function model = Compile(p, table, prompt);
  const auto texts = [&](bool seeded) {
    std::set<std::vector<int64_t>> all;
    for (int i = 0; i < 4; ++i) {
      std::jthread([&] {
        if (seeded) SetRandomState({.seed = 7});
        all.insert(Sample(model, prompt, {.max_length = 40}).tokens.ToVector<int64_t>());
      }).join();
    }
    return all.size();
  };
  EXPECT_EQ(texts(/*seeded=*/false), 4);
  EXPECT_EQ(texts(/*seeded=*/true), 1);
}

// All the weights are equal at any moment, so their differences are zero.
TEST(Weights, AreReadAtOneMomentWhileAnotherThreadChangesThem) {
  const Parameters p;
  for (int i = 0; i < 24; ++i) (p / i).Add("w", Tensor::Zeros({1}));
  const Tensor x = Tensor::Zeros({1, 1}).WithLoD(LoD::FromLengths({{1}}));
  const Function model = Compile(
      p,
      [&](Tensor y) {
        const std::vector<Parameter> all = p.All();
        for (const Parameter& w : all) y = y + Abs(y + w - all[0]) + Abs(Tensor(w) - all[0]);
        return y;
      },
      x);
  Sgd sgd(p, {.learning_rate = 1});
  Gradients ones;
  for (const Parameter& w : p.All()) ones.Set(w, {Tensor::Full({1}, 1)});
  const TensorMap zeros = p.ToTensors();
  const std::jthread changer = Busy([&] {
    sgd.Step(ones);
    p.Load(zeros).IgnoreError();
  });
  for (int i = 0; i < 1000; ++i) {
    ASSERT_EQ(model(x).Item<float>(), 0);
    const TensorMap saved = p.ToTensors();
    ASSERT_TRUE(SameBits(saved.begin()->second, saved.rbegin()->second));
    if (i % 20 != 0) continue;
    Stream stream(model, {.max_block = 1});
    stream.Push<float>({0});
    ASSERT_EQ(stream.output<float>()[0], 0);
  }
}

TEST(ParallelFor, RefusesToLoseAGradient) {
  SetThreadCount(2);
  const Parameter w("w", Tensor::Full({1}, 2));
  std::latch both(2);
  {
    const Tape tape;
    EXPECT_ERROR(ParallelForEach(2, 1'000'000,
                                 [&](int64_t) {
                                   both.arrive_and_wait();
                                   Exp(w);
                                 }),
                 "Exp", "ParallelFor", "Fork");
  }
  ParallelForEach(2, 1'000'000, [&](int64_t) { EXPECT_EQ(Abs(w).Item<float>(), 2); });
  SetThreadCount(0);
}

}  // namespace
}  // namespace lode
