#include "lode/framework/mutex.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>

namespace lode::internal {
namespace {

// Counts those who hold a `Mutex` or wait for one. A fork closes it at a moment when there are
// none. Until then it holds up nobody for good, so locks may nest, and the holder of one may wait
// for a loop whose tasks take others.
constexpr int kGateClosed = -(1 << 30);
std::atomic<int> fork_gate = 0;
std::atomic<int> forks_waiting = 0;

void CloseGate() {
  ++forks_waiting;
  for (int nobody = 0; !fork_gate.compare_exchange_strong(nobody, kGateClosed); nobody = 0) {
    usleep(20);
  }
}

void OpenGateInParent() {
  fork_gate -= kGateClosed;
  --forks_waiting;
}

[[gnu::constructor]] void GuardLocksFromFork() {
  pthread_atfork(CloseGate, OpenGateInParent, [] { fork_gate = forks_waiting = 0; });
}

void EnterGate() {
  // With many threads such a moment might never come, so they make way for a while.
  if (forks_waiting.load(std::memory_order_relaxed) > 0) usleep(500);
  if (fork_gate.fetch_add(1, std::memory_order_acquire) >= 0) return;
  while (fork_gate.load(std::memory_order_acquire) < 0) usleep(100);
}

void LeaveGate() { fork_gate.fetch_sub(1, std::memory_order_release); }

}  // namespace

void Mutex::lock() {
  EnterGate();
  mutex_.lock();
}

void Mutex::unlock() {
  mutex_.unlock();
  LeaveGate();
}

DelayFork::DelayFork() { EnterGate(); }

DelayFork::~DelayFork() { LeaveGate(); }

}  // namespace lode::internal
