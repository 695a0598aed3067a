// The instruction sets that kernels are compiled for. Include it before any of Highway.
#pragma once

// These are the ones that we use, and the baselines below them, so a newer Highway adds none.
// Vectors of SVE and RVV cannot be put in arrays, and the later x86 targets add nothing that we
// use. The bits after SSSE3's and NEON's are SSE2 and NEON without AES, which Highway 1.0.3 cannot
// name.
#define LODE_X86_TARGETS (HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | (HWY_SSSE3 << 2))
#define LODE_ARM_TARGETS (HWY_NEON | (HWY_NEON << 1))
#define HWY_DISABLED_TARGETS (~(LODE_X86_TARGETS | LODE_ARM_TARGETS | HWY_EMU128 | HWY_SCALAR))
