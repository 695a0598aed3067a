// All that kernels keep for each thread.
#pragma once

#include <atomic>
#include <cstdint>

namespace lode::internal {

class ScratchReserve;
namespace simd {
class Lookahead;
}

// The thread's own `T`, for when none is lent. Inlined, its address may be taken before that test.
template <class T>
[[gnu::noinline]] T& ThreadsOwn() {
  thread_local constinit T own;
  return own;
}

// In a library that was loaded with `dlopen`, a thread's first use of a `thread_local` allocates.
// So a stream brings a state of its own, and no kernel may have a `thread_local` beside this.
struct ThreadState {
  // While it lives, `state` is this thread's.
  class Lend {
   public:
    explicit Lend(ThreadState& state);
    ~Lend();
    Lend(const Lend&) = delete;
    Lend& operator=(const Lend&) = delete;

   private:
    ThreadState** place_;
    ThreadState* outer_;
    std::atomic<uintptr_t>* claim_ = nullptr;  // To give up afterwards.
  };

  static ThreadState& Current();

  // The threads that loops may use, or 0 for no limit. A loop divides its own among its tasks, so
  // nested loops never ask for more in all.
  int thread_limit = 0;
  // Whether a tape records on this thread; and whether one does on the thread whose loop this runs.
  bool recording = false;
  bool helps_recording = false;
  // The bits in which the host's floating-point mode differs from that of kernels.
  uint64_t host_mode = 0;
  // Unless it is null, scratch space comes from here, as far as that goes.
  ScratchReserve* reserve = nullptr;
  // Unless it is negative, the bytes that the pool will still hand out.
  int64_t allowance = -1;
  const char* allowed_for = "checking a graph";
  simd::Lookahead* lookahead = nullptr;
  bool backwards = false;       // The direction in which the last product took its blocks.
  ThreadState* lent = nullptr;  // A loan for which the table of loans had no room.
};

}  // namespace lode::internal
