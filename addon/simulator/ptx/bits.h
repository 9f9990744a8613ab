// Reinterpreting and converting numbers, exactly as the GPU does.
#pragma once

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace sim::ptx {

template <class Value>
Value loadAs(const void* place) {
  Value value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

template <class To, class From>
To bitCast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return loadAs<To>(&value);
}

inline float flushSubnormal(float value) {
  return std::fabs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value;
}

// A 16-bit float, in the low half of a word.
template <int FractionBits>
struct HalfFormat {
  static constexpr int kBias = (1 << (14 - FractionBits)) - 1;
  static constexpr uint32_t kInfinity = 0x7fff >> FractionBits << FractionBits;

  static float widen(uint32_t bits) {
    const uint32_t sign = (bits & 0x8000) << 16;
    const uint32_t magnitude = bits & 0x7fff;
    const uint32_t shifted = magnitude << (23 - FractionBits);
    // Scaling by the difference of the biases also gets subnormals right.
    const float scaled = bitCast<float>(shifted) * bitCast<float>(uint32_t{254 - kBias} << 23);
    const uint32_t widened =
        magnitude >= kInfinity ? shifted | 0x7f800000 : bitCast<uint32_t>(scaled);
    return bitCast<float>(sign | widened);
  }

  // `rounding` is one of <cfenv>'s modes.
  static uint32_t narrow(double value, int32_t rounding) {
    if (std::isnan(value)) return 0x7fff;
    const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isinf(value)) return sign | kInfinity;
    if (value == 0) return sign;

    constexpr uint64_t kHiddenBit = uint64_t{1} << 52;
    const auto bits = bitCast<uint64_t>(std::fabs(value));
    const int exponent = static_cast<int>(bits >> 52) - 1023 + kBias;
    const uint64_t significand = (bits & (kHiddenBit - 1)) | kHiddenBit;
    const int dropped = std::min(52 - FractionBits + std::max(1 - exponent, 0), 63);
    const uint64_t kept = significand >> dropped;
    const uint64_t rest = significand - (kept << dropped);
    const uint64_t tie = uint64_t{1} << (dropped - 1);

    const bool nearest = rounding == FE_TONEAREST;
    const bool outward = rounding == (sign ? FE_DOWNWARD : FE_UPWARD);
    const bool up = nearest ? rest + (kept & 1) > tie : outward && rest != 0;
    const uint64_t magnitude =
        (static_cast<uint64_t>(std::max(exponent - 1, 0)) << FractionBits) + kept + up;
    const uint64_t largest = nearest || outward ? kInfinity : kInfinity - 1;
    return sign | static_cast<uint32_t>(std::min(magnitude, largest));
  }
};

using Float16 = HalfFormat<10>;
using BFloat16 = HalfFormat<7>;

}  // namespace sim::ptx
