#include "lode/framework/memory.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <mutex>

#include "lode/framework/error.h"
#include "lode/framework/sanitizers.h"

namespace lode {
namespace {

// Below this the system's per-thread cache is faster than a lock.
constexpr size_t kSmallest = 1024;
constexpr size_t kAlignment = 64;

// A reused or rounded-up block would hide errors from a sanitizer.
constexpr bool kReuse = !internal::kAddressSanitizer && !internal::kThreadSanitizer;

// Two sizes an octave, 2^k and 1.5 * 2^k. Batches differ in size, and finer classes would each
// keep a set of blocks of their own. The untouched end of a large block is never resident.
int ClassOf(size_t bytes) {
  const int octave = static_cast<int>(std::bit_width(bytes - 1)) - 1;
  return 2 * octave + (bytes <= (size_t{3} << (octave - 1)) ? 1 : 2);
}
size_t BytesOf(int size_class) { return size_t{2U + size_class % 2} << (size_class / 2 - 1); }

// Free blocks are kept by the thread that let them go, whose cache they may still be in.
constexpr int kHomes = 8;
int Home() {
  static std::atomic<unsigned> threads = 0;
  thread_local const int home = static_cast<int>(threads++ % kHomes);
  return home;
}

class Pool {
 public:
  void* Take(size_t bytes) {
    const int size_class = ClassOf(bytes);
    const size_t rounded = BytesOf(size_class);
    std::unique_lock lock(mutex_);
    void* block = Pop(size_class);
    if (block == nullptr) {
      lock.unlock();
      const auto fresh = [&] {
        return posix_memalign(&block, kAlignment, kReuse ? rounded : bytes);
      };
      if (fresh() != 0) {
        Shrink(0);
        if (fresh() != 0) internal::Fail("Tensor", "out of memory: cannot get ", bytes, " bytes");
      }
      lock.lock();
    }
    use_.in_use += static_cast<int64_t>(rounded);
    use_.peak = std::max(use_.peak, use_.in_use);
    return block;
  }

  void Give(void* block, size_t bytes) {
    const int size_class = ClassOf(bytes);
    const auto rounded = static_cast<int64_t>(BytesOf(size_class));
    std::unique_lock lock(mutex_);
    use_.in_use -= rounded;
    if (kReuse && use_.cached + rounded <= cap_) {
      *static_cast<void**>(block) = std::exchange(free_[size_class][Home()], block);
      use_.cached += rounded;
      return;
    }
    lock.unlock();
    std::free(block);
  }

  // Frees blocks, largest first, until at most `bytes` are cached.
  void Shrink(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    for (int size_class = kClasses - 1; size_class >= 0; --size_class) {
      while (use_.cached > bytes) {
        void* block = Pop(size_class);
        if (block == nullptr) break;
        std::free(block);
      }
    }
  }

  void SetCap(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    cap_ = bytes;
  }

  void ResetPeak() {
    const std::lock_guard lock(mutex_);
    use_.peak = use_.in_use;
  }

  MemoryUse use() {
    const std::lock_guard lock(mutex_);
    return use_;
  }

 private:
  static constexpr int kClasses = 128;

  void* Pop(int size_class) {
    for (int turn = 0; turn < kHomes; ++turn) {
      void*& list = free_[size_class][(Home() + turn) % kHomes];
      if (list == nullptr) continue;
      use_.cached -= static_cast<int64_t>(BytesOf(size_class));
      return std::exchange(list, *static_cast<void**>(list));
    }
    return nullptr;
  }

  std::mutex mutex_;
  // Lists, linked through each block's first word.
  std::array<std::array<void*, kHomes>, kClasses> free_{};
  MemoryUse use_;
  int64_t cap_ = int64_t{1} << 30;
};

// Has no destructor to run, so a static tensor may outlive everything else.
constinit Pool pool;

}  // namespace

MemoryUse GetMemoryUse() { return pool.use(); }

void SetMemoryPoolCap(int64_t bytes) {
  internal::Require(bytes >= 0, "SetMemoryPoolCap", "the cap ", bytes, " is negative");
  pool.SetCap(bytes);
  pool.Shrink(bytes);
}

void TrimMemoryPool() {
  pool.Shrink(0);
  pool.ResetPeak();
}

void* internal::PoolAllocate(size_t bytes) {
  if (bytes < kSmallest) return ::operator new(bytes);
  Require(bytes < size_t{1} << 62, "Tensor", "out of memory: cannot get ", bytes, " bytes");
  return pool.Take(bytes);
}

void internal::PoolFree(void* block, size_t bytes) noexcept {
  if (bytes < kSmallest) {
    ::operator delete(block);
  } else {
    pool.Give(block, bytes);
  }
}

}  // namespace lode
