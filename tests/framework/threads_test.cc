#include "lode/framework/threads.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <set>
#include <thread>

#include "tests/testing.h"

namespace lode {
namespace {

constexpr int64_t kHeavy = 1'000'000;

// The threads that run a loop whose items wait, for a while, until `expected` have come.
size_t ThreadsSeen(size_t expected) {
  std::mutex mutex;
  std::set<std::thread::id> ids;
  const auto arrived = [&] {
    const std::lock_guard lock(mutex);
    ids.insert(std::this_thread::get_id());
    return ids.size();
  };
  ParallelForEach(64, kHeavy, [&](int64_t) {
    for (int tries = 0; tries < 1000 && arrived() < expected; ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
  return ids.size();
}

TEST(Threads, AreExactlyAsManyAsWereAskedFor) {
  SetThreadCount(7);
  EXPECT_EQ(ThreadsSeen(7), 7);
  {
    const ThreadLimit limit(1);
    EXPECT_EQ(ThreadsSeen(1), 1);
  }
  std::atomic<int> inner = 0;
  ParallelForEach(2, kHeavy, [&](int64_t) { inner += ThreadCount(); });
  EXPECT_LE(inner, 8);
  SetThreadCount(0);
  EXPECT_ERROR(SetThreadCount(-1), "SetThreadCount", "-1");
}

TEST(Threads, ReportTheFirstFailure) {
  SetThreadCount(7);
  const auto fail_from_ten = [](int64_t i) { internal::Require(i < 10, "item", i, '.'); };
  for (int round = 0; round < 20; ++round)
    EXPECT_ERROR(ParallelForEach(100, kHeavy, fail_from_ten), "item: 10.");
  SetThreadCount(0);
}

TEST(Threads, CoverEachItemOnceInNestedLoopsOfAnyCost) {
  SetThreadCount(3);
  for (const int64_t cycles : {int64_t{1}, kHeavy / 100, kHeavy, 1000 * kHeavy}) {
    std::vector<std::vector<int>> visits(37, std::vector<int>(11));
    ParallelForEach(37, cycles, [&](int64_t i) {
      ParallelForEach(11, cycles, [&](int64_t j) { ++visits[i][j]; });
    });
    EXPECT_EQ(visits, std::vector(37, std::vector(11, 1)));
  }
  SetThreadCount(0);
}

}  // namespace
}  // namespace lode
