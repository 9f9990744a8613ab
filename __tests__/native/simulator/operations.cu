// One kernel for each row of operations.h.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "operations.h"

// clang-format off
__device__ __half value(F16 bits) { return __ushort_as_half(u16(bits)); }
__device__ __nv_bfloat16 value(BF16 bits) { return __ushort_as_bfloat16(u16(bits)); }
__device__ __half2 value(F16x2 bits) { return reinterpret_cast<__half2&>(bits); }
__device__ F16 bits(__half value) { return F16(__half_as_ushort(value)); }
__device__ BF16 bits(__nv_bfloat16 value) { return BF16(__bfloat16_as_ushort(value)); }
// clang-format on

// For instructions that nvcc does not emit by itself.
#define PTX32(text)                                    \
  [&] {                                                \
    u32 result;                                        \
    asm(text : "=r"(result) : "r"(a), "r"(b), "r"(c)); \
    return result;                                     \
  }()

#define KERNEL(name, Result, Argument, device, host)                                \
  extern "C" __global__ void name##Kernel(Result* out, const Argument* arguments) { \
    const u32 index = blockIdx.x * blockDim.x + threadIdx.x;                        \
    [[maybe_unused]] const Argument a = arguments[3 * index];                       \
    [[maybe_unused]] const Argument b = arguments[3 * index + 1];                   \
    [[maybe_unused]] const Argument c = arguments[3 * index + 2];                   \
    out[index] = resultOf<Result>(device);                                          \
  }

OPERATIONS(KERNEL)
