#include "tests/allocations.h"

#include <atomic>
#include <cstdlib>
#include <new>

#include "lode/framework/memory.h"

namespace {

std::atomic<int64_t> allocations = 0;
std::atomic<int64_t> failing = -1;

}  // namespace

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return allocations++ == failing ? nullptr : std::malloc(bytes);
}
void* operator new(size_t bytes) {
  void* block = operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

// Small blocks come from `operator new`, and large ones show in the pool's own peak.
bool lode::testing::Allocates(const std::function<void()>& action) {
  TrimMemoryPool();
  const int64_t before = allocations;
  const int64_t in_use = GetMemoryUse().in_use;
  action();
  return allocations > before || GetMemoryUse().peak > in_use;
}

bool lode::testing::WithFailedAllocation(int64_t fatal, const std::function<void()>& action) {
  failing = allocations + fatal;
  try {
    action();
  } catch (const std::bad_alloc&) {
    failing = -1;
    return true;
  }
  return failing.exchange(-1) < allocations;
}
