#include "lode/framework/memory.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "lode/framework/allowance.h"
#include "lode/framework/error.h"
#include "lode/framework/heap.h"
#include "lode/framework/mutex.h"
#include "lode/framework/sanitizers.h"
#include "lode/framework/thread_state.h"

namespace lode {
namespace {

// Below this the system's per-thread cache is faster than a lock.
constexpr size_t kSmallest = 1024;

// A sanitizer must see each block come and go.
constexpr bool kUseHeap = !internal::kAddressSanitizer && !internal::kThreadSanitizer;

struct Pool {
  internal::Mutex mutex;
  internal::Heap heap;
  int64_t in_use = 0;
  int64_t peak = 0;
  int64_t cap = int64_t{1} << 30;
};

// Has no destructor to run, so a static tensor may outlive everything else.
constinit Pool pool;

// A plug-in may be loaded and unloaded again and again. With no cap left, the regions of tensors
// that are freed after this go back to the system too.
[[gnu::destructor]] void EmptyPoolOnUnload() { SetMemoryPoolCap(0); }

size_t Aligned(size_t bytes) {
  return (bytes + internal::Heap::kAlignment - 1) & ~(internal::Heap::kAlignment - 1);
}

void* Take(size_t bytes) {
  if (bytes >= size_t{1} << 62) return nullptr;
  if (kUseHeap) return pool.heap.Take(bytes);
  void* block = nullptr;
  return posix_memalign(&block, internal::Heap::kAlignment, bytes) == 0 ? block : nullptr;
}

}  // namespace

MemoryUse GetMemoryUse() {
  const std::lock_guard lock(pool.mutex);
  return {pool.in_use, pool.peak, pool.heap.idle_bytes()};
}

void SetMemoryPoolCap(int64_t bytes) {
  internal::Require(bytes >= 0, "SetMemoryPoolCap", "the cap ", bytes, " is negative");
  const std::lock_guard lock(pool.mutex);
  pool.heap.Shrink(pool.cap = bytes);
}

void TrimMemoryPool() {
  const std::lock_guard lock(pool.mutex);
  pool.heap.Shrink(0);
  pool.heap.ReleaseGaps();
  pool.peak = pool.in_use;
}

void* internal::PoolAllocate(size_t bytes) {
  if (bytes < kSmallest) return ::operator new(bytes);
  Spend(bytes, "a block of ", bytes, " bytes");
  const std::lock_guard lock(pool.mutex);
  void* block = Take(bytes);
  Require(block != nullptr, "Tensor", "out of memory: cannot get ", bytes, " bytes");
  pool.in_use += static_cast<int64_t>(bytes);
  pool.peak = std::max(pool.peak, pool.in_use);
  return block;
}

void internal::PoolFree(void* block, size_t bytes) noexcept {
  if (bytes < kSmallest) return ::operator delete(block);
  const std::lock_guard lock(pool.mutex);
  kUseHeap ? pool.heap.Give(block) : std::free(block);
  pool.in_use -= static_cast<int64_t>(bytes);
  pool.heap.Shrink(pool.cap);
}

namespace internal {

bool ScratchReserve::InUse() { return ThreadState::Current().reserve != nullptr; }

void ScratchReserve::Grow() {
  if (most_ == size_) return;
  room_ = Buffer(most_);
  size_ = most_;
}

void* ScratchReserve::Take(size_t bytes) {
  if (bytes == 0) return nullptr;
  ScratchReserve* reserve = ThreadState::Current().reserve;
  if (reserve == nullptr) return PoolAllocate(bytes);
  const size_t end = reserve->used_ + Aligned(bytes);
  void* block =
      end <= reserve->size_ ? reserve->room_.data() + reserve->used_ : PoolAllocate(bytes);
  reserve->used_ = end;
  reserve->most_ = std::max(reserve->most_, end);
  return block;
}

void ScratchReserve::Give(void* block, size_t bytes) noexcept {
  if (bytes == 0) return;
  ScratchReserve* reserve = ThreadState::Current().reserve;
  const bool reserved = reserve != nullptr && reserve->used_ <= reserve->size_;
  if (reserve != nullptr) reserve->used_ -= Aligned(bytes);
  if (!reserved) PoolFree(block, bytes);
}

}  // namespace internal

}  // namespace lode
