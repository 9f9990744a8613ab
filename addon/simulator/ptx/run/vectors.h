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

bool hasWideVectors();

}  // namespace sim::ptx
