// The pool that tensors and scratch space come from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace lode {

// Bytes that the pool accounts for. Blocks under 1 KiB go straight to the system and are left out.
struct MemoryUse {
  int64_t in_use = 0;  // Held by tensors and scratch space.
  int64_t peak = 0;    // The most that `in_use` has been since the last `TrimMemoryPool`.
  int64_t cached = 0;  // In regions that are wholly free, and kept for reuse.
};

// The pool's figures now. Like the two calls below, it is safe on any thread.
MemoryUse GetMemoryUse();

// Caps `MemoryUse::cached`. The default is 1 GiB.
void SetMemoryPoolCap(int64_t bytes);

// Gives every free block back to the system.
void TrimMemoryPool();

namespace internal {

// Blocks of 1 KiB and more are aligned to a cache line. Throws `Error` when memory runs out.
void* PoolAllocate(size_t bytes);
void PoolFree(void* block, size_t bytes) noexcept;

// Owns uninitialised memory from the pool.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t bytes) : data_(PoolAllocate(bytes)), bytes_(bytes) {}
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Buffer() {
    if (data_ != nullptr) PoolFree(data_, bytes_);
  }

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  void* data_ = nullptr;
  size_t bytes_ = 0;
};

// Memory that is set aside for `Scratch`, so that a stream's kernels do not go to the pool. A
// `ThreadState` puts it to use.
class ScratchReserve {
 public:
  // Whether this thread has a reserve, and so must not allocate when it runs the same kernels
  // again.
  static bool InUse();
  // Grows to the most that was asked of it at one time. It must not be in use.
  void Grow();

  // For `Scratch`, which gives blocks back in the reverse order of their taking.
  static void* Take(size_t bytes);
  static void Give(void* block, size_t bytes) noexcept;

 private:
  Buffer room_;
  size_t size_ = 0;
  size_t used_ = 0;
  size_t most_ = 0;
};

// `count` uninitialised elements for a kernel's own use, as a local variable.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : bytes_(count * sizeof(T)), data_(static_cast<T*>(ScratchReserve::Take(bytes_))) {}
  ~Scratch() { ScratchReserve::Give(static_cast<void*>(data_), bytes_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  size_t bytes_;
  T* data_;
};

template <class T>
struct PoolAllocator {
  using value_type = T;
  PoolAllocator() = default;
  template <class U>
  PoolAllocator(const PoolAllocator<U>& /*other*/) {}
  T* allocate(size_t count) { return static_cast<T*>(PoolAllocate(count * sizeof(T))); }
  void deallocate(T* block, size_t count) noexcept { PoolFree(block, count * sizeof(T)); }
  bool operator==(const PoolAllocator&) const = default;
};

template <class T>
using PoolVector = std::vector<T, PoolAllocator<T>>;

}  // namespace internal

// Uninitialised elements for a kernel's own use, as a local variable: `Scratch<T> room(count)`. In
// a stream they come from memory that was set aside, so the kernel does not allocate.
using internal::Scratch;

}  // namespace lode
