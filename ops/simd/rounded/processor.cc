#include "lode/ops/simd/rounded/processor.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace lode::internal::simd {

#if defined(__x86_64__)
namespace {

struct Cpuid {
  // All zeros if the processor has no such leaf.
  Cpuid(unsigned leaf, unsigned subleaf) {
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  }

  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

bool HasBit(unsigned bits, int bit) { return (bits >> bit & 1) != 0; }
bool HasBfloat16() { return HasBit(Cpuid(7, 1).eax, 5); }

}  // namespace

bool HasFastBfloat16Dots() { return HasBfloat16() && Cpuid(0, 0).ebx == signature_AMD_ebx; }
bool HasAvx512Vnni() { return HasBit(Cpuid(7, 0).ecx, 11); }
bool HasAvxVnni() { return HasBit(Cpuid(7, 1).eax, 4); }

bool MayUseAmx() {
  const unsigned features = Cpuid(7, 0).edx;
  const bool has_amx = HasBit(features, 22) && HasBit(features, 24) && HasBit(features, 25);
  return has_amx && HasBfloat16() && HasAvx512Vnni() && std::getenv("LODE_NO_AMX") == nullptr &&
         LinuxGrantsAmx();
}

bool LinuxGrantsAmx() {
  constexpr long kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr long kTileData = 18;               // XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#elif defined(__aarch64__)
bool HasNeonDots() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#endif

}  // namespace lode::internal::simd
