#include "lode/framework/mutex.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>

namespace lode::internal {
namespace {

// Whoever holds a `Mutex` reads this, and `fork` writes it. A waiting writer holds up no reader, so
// locks may nest, and the holder of one may wait for a loop whose tasks take others.
pthread_rwlock_t fork_gate = PTHREAD_RWLOCK_INITIALIZER;

std::atomic<int> forks_waiting = 0;

void BeforeFork() {
  ++forks_waiting;
  pthread_rwlock_wrlock(&fork_gate);
  --forks_waiting;
}

// The child's thread has another id than the one that locked the gate, so it cannot unlock it.
void InChild() {
  pthread_rwlock_init(&fork_gate, nullptr);
  forks_waiting = 0;
}

[[gnu::constructor]] void GuardLocksFromFork() {
  pthread_atfork(BeforeFork, [] { pthread_rwlock_unlock(&fork_gate); }, InChild);
}

// With many threads there might never be a moment with no reader, so they make way for a while.
void EnterGate() {
  if (forks_waiting.load(std::memory_order_relaxed) > 0) usleep(500);
  pthread_rwlock_rdlock(&fork_gate);
}

}  // namespace

void Mutex::lock() {
  EnterGate();
  mutex_.lock();
}

void Mutex::unlock() {
  mutex_.unlock();
  pthread_rwlock_unlock(&fork_gate);
}

DelayFork::DelayFork() { EnterGate(); }

DelayFork::~DelayFork() { pthread_rwlock_unlock(&fork_gate); }

}  // namespace lode::internal
