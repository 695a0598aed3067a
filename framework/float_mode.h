// The floating-point mode that kernels run in.
#pragma once

#include <cstdint>

#include "lode/framework/thread_state.h"

namespace lode::internal {

// While it lives this thread rounds to nearest, traps nothing, and flushes denormals, which
// decaying gradients reach and which are slow. The host's mode comes back afterwards.
class FloatMode {
 public:
  FloatMode() : FloatMode(kOurs) {}
  ~FloatMode() {
    if (saved_ != mode_) Set(saved_);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

  // Brings the host's mode back for a while, inside such a scope.
  static FloatMode OfHost() {
    return FloatMode(Get() == kOurs ? kOurs ^ ThreadState::Current().host_mode : Get());
  }

 private:
  explicit FloatMode(uint64_t mode) : mode_(mode), saved_(Get()) {
    if (saved_ == mode_) return;
    if (mode_ == kOurs) ThreadState::Current().host_mode = kOurs ^ saved_;
    Set(mode_);
  }

#if defined(__x86_64__)
  // MXCSR: flush to zero, denormals are zero, all exceptions masked. All their flags are raised
  // already, so the register stays as it is and a nested scope has nothing to do.
  static constexpr uint64_t kOurs = 0x9FFF;
  static uint64_t Get() { return __builtin_ia32_stmxcsr(); }
  static void Set(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<uint32_t>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kOurs = uint64_t{1} << 24;  // FPCR: flush to zero.
  static uint64_t Get() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void Set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kOurs = 0;
  static uint64_t Get() { return 0; }
  static void Set(uint64_t /*mode*/) {}
#endif

  uint64_t mode_;
  uint64_t saved_;
};

}  // namespace lode::internal
