// How each dtype is stored, and the casts among them. These use no conversion whose result the
// hardware may choose, so every back end gives the same bits.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/dtype.h"

namespace md {

struct Half {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

// A byte from a file may hold any value, which a C++ bool may not. All but 0 are true.
struct Bool {
  uint8_t bits;
};

// X(the DType's enumerator, the type that stores it).
#define MD_FLOAT_DTYPES(X) \
  X(kFloat32, float)       \
  X(kFloat16, md::Half)    \
  X(kBFloat16, md::BFloat16)

#define MD_COMPUTING_DTYPES(X) \
  MD_FLOAT_DTYPES(X)           \
  X(kInt32, int32_t)           \
  X(kInt64, int64_t)           \
  X(kBool, md::Bool)

#define MD_DTYPES(X)     \
  MD_COMPUTING_DTYPES(X) \
  X(kFloat64, double)    \
  X(kInt16, int16_t)     \
  X(kInt8, int8_t)       \
  X(kUInt8, uint8_t)

template <typename To, typename From>
MD_INLINE To bitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

MD_INLINE uint32_t bitsOf(float value) {
#ifdef __CUDA_ARCH__
  return __float_as_uint(value);
#else
  return bitCast<uint32_t>(value);
#endif
}

MD_INLINE float floatFromBits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(bits);
#else
  return bitCast<float>(bits);
#endif
}

constexpr uint32_t kSignBit = 0x80000000U;
constexpr uint32_t kInfinityBits = 0x7f800000U;
constexpr uint32_t kNaNBits = 0x7fc00000U;

template <typename T>
MD_INLINE bool isNaN([[maybe_unused]] T a) {
  if constexpr (std::is_floating_point_v<T>) {
    return a != a;  // NOLINT(misc-redundant-expression)
  } else {
    return false;
  }
}

// float16 keeps 13 fewer bits of mantissa than float32, and its exponent's bias is 112 less.
constexpr int kHalfShift = 13;
constexpr uint32_t kHalfRebias = 112U << 23;

// widen() gives the value to compute with: float for the half types, bool for Bool.
template <typename T>
MD_INLINE T widen(T value) {
  return value;
}

MD_INLINE bool widen(Bool value) {
  return value.bits != 0;
}

MD_INLINE float widen(BFloat16 value) {
  return floatFromBits(static_cast<uint32_t>(value.bits) << 16);
}

MD_INLINE float widen(Half value) {
  const uint32_t bits = value.bits;
  const uint32_t magnitude = bits & 0x7fffU;
  const uint32_t rebias = magnitude >= 0x7c00U ? 2 * kHalfRebias : kHalfRebias;
  const uint32_t normal = (magnitude << kHalfShift) + rebias;
  const uint32_t subnormal = bitsOf(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  return floatFromBits((magnitude < 0x400U ? subnormal : normal) | ((bits & 0x8000U) << 16));
}

template <typename Stored>
using Widened = decltype(widen(Stored{}));

// Drops the low `count` bits, rounding to nearest and ties to even.
MD_INLINE uint32_t roundOff(uint32_t bits, int count) {
  return (bits + ((1U << (count - 1)) - 1) + ((bits >> count) & 1U)) >> count;
}

MD_INLINE BFloat16 toBFloat16(float value) {
  const uint32_t bits = bitsOf(value);
  const bool notANumber = (bits & ~kSignBit) > kInfinityBits;
  return {static_cast<uint16_t>(notANumber ? kNaNBits >> 16 : roundOff(bits, 16))};
}

MD_INLINE Half toHalf(float value) {
  const uint32_t bits = bitsOf(value);
  const uint32_t magnitude = bits & ~kSignBit;
  const uint32_t normal = roundOff(magnitude - kHalfRebias, kHalfShift);
  // Beside 0.5, a float's last bit is worth 2^-24, as a subnormal half's is: the sum rounds for us.
  const uint32_t subnormal = bitsOf(floatFromBits(magnitude) + 0.5F) - bitsOf(0.5F);
  const uint32_t finite = magnitude < bitsOf(0x1p-14F) ? subnormal : normal;
  const uint32_t number = (finite < 0x7c00U ? finite : 0x7c00U) | ((bits & kSignBit) >> 16);
  return {static_cast<uint16_t>(magnitude > kInfinityBits ? 0x7e00U : number)};
}

// Truncates towards zero, saturates, and takes NaN to 0. `Integer` is int32_t or int64_t.
template <typename Integer, typename Float>
MD_INLINE Integer saturate(Float value) {
  constexpr uint64_t kLimit = uint64_t{1} << (8 * sizeof(Integer) - 1);
  constexpr auto kLargest = static_cast<Integer>(kLimit - 1);
  constexpr auto kBound = static_cast<Float>(kLimit);
  if (value > -kBound && value < kBound) return static_cast<Integer>(value);
  if (value > 0) return kLargest;
  return value < 0 ? -kLargest - 1 : 0;
}

// Floats round to nearest even, by way of float32 for the half types. Integers wrap round. A float
// becomes int32 or int64 by saturate(), and a narrower integer by way of int32.
template <typename To, typename From>
MD_INLINE To cast(From from) {
  using Wide = Widened<From>;
  if constexpr (std::is_same_v<To, From>) {
    return from;
  } else if constexpr (!std::is_same_v<Wide, From>) {
    return cast<To>(widen(from));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return {static_cast<uint8_t>(cast<bool>(from))};
  } else if constexpr (std::is_same_v<To, bool>) {
    return from != 0;
  } else if constexpr (std::is_same_v<To, Half>) {
    return toHalf(cast<float>(from));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return toBFloat16(cast<float>(from));
  } else if constexpr (std::is_integral_v<From>) {
    return static_cast<To>(from);
  } else if constexpr (std::is_integral_v<To>) {
    return static_cast<To>(saturate<std::conditional_t<sizeof(To) == 8, int64_t, int32_t>>(from));
  } else if constexpr (std::is_same_v<To, double>) {
    // CPUs and GPUs disagree on what becomes of a NaN's payload.
    return isNaN(from) ? bitCast<double>(uint64_t{0x7ff8} << 48) : static_cast<double>(from);
  } else {
    return isNaN(from) ? floatFromBits(kNaNBits) : static_cast<float>(from);
  }
}

}  // namespace md
