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

// `count` uninitialised elements for a kernel's own use.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : buffer_(count * sizeof(T)) {}
  T* data() const { return buffer_.data<T>(); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  Buffer buffer_;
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
}  // namespace lode
