// Reads and writes elements whose dtype is known only at run time. All threads take the same
// branch, which costs little and spares a kernel for each dtype.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/kernels/geometry.h"
#include "kernels/cast.h"

namespace md::cuda {

// Neighbouring elements, aligned so that one instruction moves them.
template <typename T, int Length>
struct alignas(sizeof(T) * Length < 16 ? sizeof(T) * Length : 16) Run {
  T values[Length];
};

// The with...Type functions call `use` with a value of the type that stores `dtype`.
template <typename Use>
__device__ auto withFloatType(DType dtype, Use use) {
  if (dtype == DType::kFloat32) return use(float{});
  if (dtype == DType::kFloat16) return use(Half{});
  return use(BFloat16{});
}

// Kernels compute in float for the float dtypes, and in 64 bits for the others.
template <typename T, typename Use>
__device__ auto withStoredType(DType dtype, Use use) {
  if constexpr (std::is_same_v<T, float>) {
    return withFloatType(dtype, use);
  } else {
    if (dtype == DType::kInt64) return use(int64_t{});
    if (dtype == DType::kInt32) return use(int32_t{});
    return use(Bool{});
  }
}

// For moving elements without looking at them: an unsigned type of `size` bytes.
template <typename Use>
__device__ void withBitsType(int size, Use use) {
  if (size == 4) return use(uint32_t{});
  if (size == 2) return use(uint16_t{});
  if (size == 8) return use(uint64_t{});
  return use(uint8_t{});
}

// As cast(), but float16 takes one instruction, which differs only in the payload of a NaN.
template <typename T, typename Stored>
__device__ T decode(Stored stored) {
  if constexpr (std::is_same_v<Stored, Half>) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(stored.bits));
    return value;
  } else {
    return cast<T>(stored);
  }
}

template <typename Stored, typename T>
__device__ Stored encode(T value) {
  if constexpr (std::is_same_v<Stored, Half>) {
    Half stored;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored.bits) : "f"(value));
    return stored;
  } else {
    return cast<Stored>(value);
  }
}

template <typename T>
__device__ T load(const void* data, DType dtype, int64_t offset) {
  return withStoredType<T>(dtype, [&](auto stored) {
    return decode<T>(static_cast<const decltype(stored)*>(data)[offset]);
  });
}

template <typename T>
__device__ void store(void* data, DType dtype, int64_t offset, T value) {
  withStoredType<T>(dtype, [&](auto stored) {
    using Stored = decltype(stored);
    static_cast<Stored*>(data)[offset] = encode<Stored>(value);
  });
}

}  // namespace md::cuda
