#include "simulator/ptx/run/vectors.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace sim::ptx {
namespace {

// __builtin_cpu_supports would be shorter, but zig's runtime library never fills in its table.
bool detectWideVectors() {
#ifdef __x86_64__
  constexpr unsigned kBasicFeatures = bit_OSXSAVE | bit_AVX | bit_FMA;
  constexpr unsigned kAvxRegisters = 0x06;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  if ((ecx & kBasicFeatures) != kBasicFeatures) return false;

  // The operating system must save the wide registers when it switches threads.
  asm volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
  if ((eax & kAvxRegisters) != kAvxRegisters) return false;

  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ebx & bit_AVX2) != 0;
#else
  return false;
#endif
}

}  // namespace

bool hasWideVectors() {
  static const bool kHasThem = detectWideVectors();
  return kHasThem;
}

}  // namespace sim::ptx
