#include "lode/framework/thread_state.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <bit>
#include <utility>

namespace lode::internal {
namespace {

// Loans are kept in a table by thread, since a thread's first use of a `thread_local` may allocate.
// So may its first use of a thread key, and the host may have taken all the keys.
struct alignas(64) LoanBucket {
  static constexpr int kSlots = 8;

  // The slot that `thread` has, or -1.
  int Find(uintptr_t thread) const {
    for (int slot = 0; slot < kSlots; ++slot) {
      if (threads[slot].load(std::memory_order_relaxed) == thread) return slot;
    }
    return -1;
  }

  // A free slot, which is then that of `thread`; or -1.
  int Claim(uintptr_t thread) {
    for (int slot = 0; slot < kSlots; ++slot) {
      uintptr_t none = 0;
      if (threads[slot].compare_exchange_strong(none, thread, std::memory_order_acquire)) {
        return slot;
      }
    }
    return -1;
  }

  std::array<std::atomic<uintptr_t>, kSlots> threads = {};  // 0 if the slot is free.
  std::array<ThreadState*, kSlots> states = {};
};

// With 128 threads inside a push at once, the odds that a bucket is full are one in a million. The
// loan then goes in the thread's own state.
constexpr int kLoanBucketBits = 8;
constinit std::array<LoanBucket, 1 << kLoanBucketBits> loans;

uintptr_t ThisThread() { return std::bit_cast<uintptr_t>(pthread_self()); }

LoanBucket& BucketOf(uintptr_t thread) {
  return loans[uint64_t{thread} * 0x9E3779B97F4A7C15 >> (64 - kLoanBucketBits)];
}

// A child of `fork` gives its new threads the ids of those that it did not inherit.
[[gnu::constructor]] void ForgetLoansInChild() {
  pthread_atfork(nullptr, nullptr, [] {
    for (LoanBucket& bucket : loans) {
      for (std::atomic<uintptr_t>& thread : bucket.threads) {
        if (thread != 0 && thread != ThisThread()) thread = 0;
      }
    }
  });
}

}  // namespace

ThreadState::Lend::Lend(ThreadState& state) {
  const uintptr_t thread = ThisThread();
  LoanBucket& bucket = BucketOf(thread);
  int slot = bucket.Find(thread);
  if (slot < 0) {
    slot = bucket.Claim(thread);
    if (slot >= 0) claim_ = &bucket.threads[slot];
  }
  place_ = slot >= 0 ? &bucket.states[slot] : &ThreadsOwn<ThreadState>().lent;
  outer_ = std::exchange(*place_, &state);
}

ThreadState::Lend::~Lend() {
  *place_ = outer_;
  if (claim_ != nullptr) claim_->store(0, std::memory_order_release);
}

ThreadState& ThreadState::Current() {
  const uintptr_t thread = ThisThread();
  const LoanBucket& bucket = BucketOf(thread);
  if (const int slot = bucket.Find(thread); slot >= 0) return *bucket.states[slot];
  auto& own = ThreadsOwn<ThreadState>();
  return own.lent != nullptr ? *own.lent : own;
}

}  // namespace lode::internal
