// The hottest loops are compiled twice: for any processor, and for one with wide vectors and a
// fused multiply-add. Both give the same bits.
#pragma once

#define SIM_INLINE __attribute__((always_inline)) inline

#ifdef __x86_64__
#define SIM_WIDE_VECTORS __attribute__((target("avx2,fma")))
#else
#define SIM_WIDE_VECTORS
#endif

namespace sim::ptx {

inline bool hasWideVectors() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

}  // namespace sim::ptx
