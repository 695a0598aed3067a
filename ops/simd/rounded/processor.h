// The instructions that the processor has beyond Highway's targets. Each is asked only within the
// target that it extends, whose registers the system is then known to support.
#pragma once

namespace lode::internal::simd {

inline bool Always() { return true; }

// `vdpbf16ps` has twice the speed of FMAs on AMD's processors, and half of it on Intel's.
bool HasFastBfloat16Dots();
bool HasAvx512Vnni();
bool HasAvxVnni();
bool HasNeonDots();

// Asks Linux for AMX, if the processor has it and LODE_NO_AMX is not set in the environment. The
// permission is for the whole process, and makes its signal frames larger.
bool MayUseAmx();
// Only the asking. Linux refuses if a thread's signal stack is too small for those frames.
bool LinuxGrantsAmx();

}  // namespace lode::internal::simd
