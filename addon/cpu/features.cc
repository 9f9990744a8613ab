// __builtin_cpu_supports would be shorter, but zig's runtime library never fills in its table.
#include "cpu/features.h"

#include <cstdint>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace md::cpu {

#ifdef __x86_64__
namespace {

struct Registers {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

// All zeros for a leaf that the processor lacks.
Registers cpuid(unsigned leaf) {
  Registers answer;
  __get_cpuid_count(leaf, 0, &answer.eax, &answer.ebx, &answer.ecx, &answer.edx);
  return answer;
}

// The kinds of register that the operating system saves when it switches threads.
uint32_t savedRegisters() {
  uint32_t low = 0;
  uint32_t high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

constexpr uint32_t kAvxRegisters = 0x06;
constexpr uint32_t kAvx512Registers = 0xe6;

bool hasAll(uint32_t bits, uint32_t wanted) {
  return (bits & wanted) == wanted;
}

}  // namespace

Features detectFeatures() {
  Features features;
  if (!hasAll(cpuid(1).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return features;
  const Registers extended = cpuid(7);
  features.avx2 = hasAll(savedRegisters(), kAvxRegisters) && hasAll(extended.ebx, bit_AVX2);
  features.avx512 = features.avx2 && hasAll(savedRegisters(), kAvx512Registers) &&
                    hasAll(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  return features;
}
#else
Features detectFeatures() {
  return {};
}
#endif

}  // namespace md::cpu
