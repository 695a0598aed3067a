// A result that threads share.
#pragma once

#include <memory>
#include <mutex>

#include "lode/framework/mutex.h"

namespace lode::internal {

// No lock is held while the result is made, so two threads may both make it.
template <class T>
class Latest {
 public:
  // The one that was kept last, if `suits` it; otherwise `make()`, which is then kept.
  template <class Suits, class Make>
  std::shared_ptr<const T> Get(const Suits& suits, const Make& make) {
    std::unique_lock lock(mutex_);
    std::shared_ptr<const T> known = kept_;
    lock.unlock();
    if (known != nullptr && suits(*known)) return known;
    known = std::make_shared<const T>(make());
    std::shared_ptr<const T> outdated = known;
    lock.lock();
    kept_.swap(outdated);
    lock.unlock();
    return known;
  }

  template <class Make>
  std::shared_ptr<const T> Get(const Make& make) {
    return Get([](const T& /*known*/) { return true; }, make);
  }

 private:
  Mutex mutex_;
  std::shared_ptr<const T> kept_;
};

}  // namespace lode::internal
