// Element types. The order is that of DTYPES in src/core/dtype.ts.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define MD_HOST_DEVICE __host__ __device__
#else
#define MD_HOST_DEVICE
#endif

// For scalar maths. A loop vectorises only when all that it calls is inlined into it.
#define MD_INLINE MD_HOST_DEVICE inline __attribute__((always_inline))

namespace md {

enum class DType : int32_t {
  // These compute.
  kFloat32,
  kFloat16,
  kBFloat16,
  kInt32,
  kInt64,
  kBool,
  // These only store, move and cast.
  kFloat64,
  kInt16,
  kInt8,
  kUInt8,
};

constexpr int kDTypeCount = 10;

MD_HOST_DEVICE constexpr int64_t sizeOf(DType dtype) {
  switch (dtype) {
    case DType::kInt64:
    case DType::kFloat64:
      return 8;
    case DType::kFloat32:
    case DType::kInt32:
      return 4;
    case DType::kFloat16:
    case DType::kBFloat16:
    case DType::kInt16:
      return 2;
    default:
      return 1;
  }
}

MD_HOST_DEVICE constexpr bool isFloat(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

MD_HOST_DEVICE constexpr bool isInteger(DType dtype) {
  return dtype == DType::kInt32 || dtype == DType::kInt64;
}

MD_HOST_DEVICE constexpr bool computes(DType dtype) {
  return isFloat(dtype) || isInteger(dtype) || dtype == DType::kBool;
}

}  // namespace md
