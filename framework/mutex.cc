#include "lode/framework/mutex.h"

#include <pthread.h>

namespace lode::internal {
namespace {

// Whoever holds a `Mutex` reads this, and `fork` writes it. A waiting writer holds up no reader, so
// locks may nest, and the holder of one may wait for a loop whose tasks take others.
pthread_rwlock_t fork_gate = PTHREAD_RWLOCK_INITIALIZER;

// The child's thread has another id than the one that locked it, so it cannot unlock it.
[[gnu::constructor]] void GuardLocksFromFork() {
  pthread_atfork([] { pthread_rwlock_wrlock(&fork_gate); },
                 [] { pthread_rwlock_unlock(&fork_gate); },
                 [] { pthread_rwlock_init(&fork_gate, nullptr); });
}

}  // namespace

void Mutex::lock() {
  pthread_rwlock_rdlock(&fork_gate);
  mutex_.lock();
}

void Mutex::unlock() {
  mutex_.unlock();
  pthread_rwlock_unlock(&fork_gate);
}

DelayFork::DelayFork() { pthread_rwlock_rdlock(&fork_gate); }

DelayFork::~DelayFork() { pthread_rwlock_unlock(&fork_gate); }

}  // namespace lode::internal
