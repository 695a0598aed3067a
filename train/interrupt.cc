#include "lode/train/interrupt.h"

#include <array>
#include <atomic>
#include <csignal>
#include <ctime>
#include <mutex>

#include "lode/framework/mutex.h"

namespace lode {
namespace {

constexpr std::array<int, 2> kSignals = {SIGINT, SIGTERM};

internal::Mutex mutex;
int guards = 0;
std::array<struct sigaction, kSignals.size()> hosts_own;
std::atomic<int64_t> first_milliseconds = -1;

// Launchers pass a signal on as well as sharing it, so two that come together count as one.
void OnSignal(int number) {
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = int64_t{time.tv_sec} * 1000 + time.tv_nsec / 1'000'000;
  int64_t first = -1;
  if (first_milliseconds.compare_exchange_strong(first, now) || now - first < 1000) return;
  static_cast<void>(signal(number, SIG_DFL));
  static_cast<void>(raise(number));
}

}  // namespace

InterruptGuard::InterruptGuard() {
  const std::lock_guard lock(mutex);
  if (guards++ > 0) return;
  first_milliseconds = -1;
  struct sigaction action = {};
  action.sa_handler = OnSignal;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    // A shell has a job in the background ignore the Ctrl-C that is meant for the foreground.
    sigaction(kSignals[i], nullptr, &hosts_own[i]);
    if (hosts_own[i].sa_handler != SIG_IGN) sigaction(kSignals[i], &action, nullptr);
  }
}

InterruptGuard::~InterruptGuard() {
  const std::lock_guard lock(mutex);
  if (--guards > 0) return;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &hosts_own[i], nullptr);
}

bool InterruptGuard::requested() const { return first_milliseconds >= 0; }

}  // namespace lode
