// Ctrl-C, put off until there has been time to save.
#pragma once

namespace lode {

// While one lives, SIGINT and SIGTERM only set a flag. Another, a second or more later, ends the
// process as usual. A signal that the process ignores stays ignored, and the host's own handlers
// come back when the last one is gone.
class InterruptGuard {
 public:
  InterruptGuard();
  ~InterruptGuard();
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;

  // True once a signal has come.
  bool requested() const;
};

}  // namespace lode
