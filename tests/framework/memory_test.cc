#include "lode/framework/memory.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "lode/framework/heap.h"
#include "lode/framework/sanitizers.h"
#include "lode/framework/storage.h"
#include "tests/testing.h"

namespace lode {
namespace {

using internal::Buffer;
using internal::Heap;

constexpr bool kSanitized = internal::kAddressSanitizer || internal::kThreadSanitizer;

TEST(Heap, KeepsBlocksApartAndMergesThemAgain) {
  Heap heap;
  std::vector<absl::Span<uint8_t>> blocks(50);
  const Random random(1);
  const auto give = [&](uint8_t slot) {
    if (blocks[slot].empty()) return;
    EXPECT_EQ(std::ranges::count(blocks[slot], slot), blocks[slot].size());
    heap.Give(blocks[slot].data());
  };
  for (uint64_t i = 0; i < 2000; ++i) {
    const auto slot = static_cast<uint8_t>(random.Below(3 * i, 50));
    give(slot);
    const size_t bytes = 1 + random.Below(3 * i + 1, int64_t{64} << random.Below(3 * i + 2, 11));
    blocks[slot] = {static_cast<uint8_t*>(heap.Take(bytes)), bytes};
    EXPECT_EQ(reinterpret_cast<uintptr_t>(blocks[slot].data()) % Heap::kAlignment, 0);
    std::ranges::fill(blocks[slot], slot);
    if (i % 100 == 0) heap.ReleaseGaps();
  }
  EXPECT_EQ(heap.idle_bytes(), 0);
  for (uint8_t slot = 0; slot < 50; ++slot) give(slot);
  EXPECT_EQ(heap.idle_bytes(), 32 << 20);
  heap.Shrink(0);
  EXPECT_EQ(heap.idle_bytes(), 0);
}

TEST(Heap, KeepsNoTrailOfRegionsBehindEverLargerBlocks) {
  Heap heap;
  for (size_t megabytes = 20; megabytes <= 200; ++megabytes) heap.Give(heap.Take(megabytes << 20));
  EXPECT_LE(heap.idle_bytes(), 302 << 20);
  EXPECT_EQ(heap.Take(size_t{1} << 60), nullptr);
  EXPECT_EQ(heap.idle_bytes(), 0);
}

TEST(Pool, ReusesIsCappedAndCanBeTrimmed) {
  if (kSanitized) GTEST_SKIP() << "The pool keeps nothing, so that it hides nothing.";
  const float* first = Tensor::Zeros({10'000}).data<float>().data();
  EXPECT_EQ(reinterpret_cast<uintptr_t>(first) % 64, 0);
  EXPECT_EQ(Tensor::Zeros({9'999}).data<float>().data(), first);
  TrimMemoryPool();
  EXPECT_EQ(GetMemoryUse().cached, 0);
  SetMemoryPoolCap(1 << 20);
  Tensor::Zeros({1 << 20});
  EXPECT_EQ(GetMemoryUse().cached, 0);
  SetMemoryPoolCap(1 << 30);
}

TEST(Pool, TakesBackOnOneThreadWhatAnotherTook) {
  const int64_t before = GetMemoryUse().in_use;
  SetThreadCount(7);
  std::vector<Tensor> tensors(64);
  for (int64_t round = 0; round < 20; ++round) {
    ParallelForEach(64, internal::kTaskCycles, [&](int64_t i) {
      const int64_t slot = (i + 9 * round) % 64;
      tensors[slot] = Tensor::Full({300 + 50 * i}, static_cast<double>(slot));
    });
  }
  SetThreadCount(0);
  for (size_t slot = 0; slot < tensors.size(); ++slot) {
    EXPECT_EQ(std::ranges::count(tensors[slot].data<float>(), slot), tensors[slot].size());
  }
  tensors.clear();
  EXPECT_EQ(GetMemoryUse().in_use, before);
}

TEST(Storage, MakesADerivedFormOnceForAllThreads) {
  internal::Storage storage(0);
  std::atomic<int> made = 0;
  const auto make = [&] {
    Buffer buffer(sizeof(int));
    *buffer.data<int>() = ++made;
    return buffer;
  };
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      Buffer spare;
      EXPECT_EQ(*internal::Storage::Derived(&storage, {}, make, spare).data<int>(), 1);
    });
  }
}

}  // namespace
}  // namespace lode
