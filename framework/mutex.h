// Locks that a child of `fork` never finds taken.
#pragma once

#include <mutex>

namespace lode::internal {

// A mutex that `fork` waits for. The child has only the thread that forked, so a lock that another
// thread held would stay taken for ever. Its holder must not fork.
class Mutex {
 public:
  // NOLINTBEGIN(readability-identifier-naming): `std::lock_guard` needs these names.
  void lock();
  void unlock();
  // NOLINTEND(readability-identifier-naming)

 private:
  std::mutex mutex_;
};

// While it lives, `fork` waits on any other thread. For calls into a library that has locks of its
// own.
class DelayFork {
 public:
  DelayFork();
  ~DelayFork();
  DelayFork(const DelayFork&) = delete;
  DelayFork& operator=(const DelayFork&) = delete;
};

}  // namespace lode::internal
