// Acting on a signal at once, while the thread that trains is still busy.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <thread>
#include <utility>

#include "lode/train/interrupt.h"

namespace lode::internal {

// Calls `act` once, on a thread of its own, as soon as `guard` has had a signal. `mpirun` kills its
// ranks a second after it has told them to stop, and a batch may take longer than that.
class InterruptWatcher {
 public:
  InterruptWatcher(const InterruptGuard& guard, std::function<void()> act)
      : thread_([&guard, act = std::move(act), ended = ending_.get_future()] {
          while (ended.wait_for(std::chrono::milliseconds(10)) == std::future_status::timeout) {
            if (guard.requested()) return act();
          }
        }) {}
  ~InterruptWatcher() { ending_.set_value(); }

 private:
  std::promise<void> ending_;
  std::jthread thread_;
};

}  // namespace lode::internal
