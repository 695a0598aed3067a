// AMX in software, so that its kernels are tested on a processor that lacks it.
#pragma once

#include <cstdint>

namespace lode::testing {

// While it lives, each AMX instruction that the processor refuses is carried out as Intel's manual
// defines it. One that the hardware would refuse too, as for registers of the wrong shapes, aborts.
class AmxEmulator {
 public:
  AmxEmulator();
  ~AmxEmulator();
  AmxEmulator(const AmxEmulator&) = delete;
  AmxEmulator& operator=(const AmxEmulator&) = delete;

  // The matrix products that have been emulated, in this process.
  static int64_t products();
};

}  // namespace lode::testing
