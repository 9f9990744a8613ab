// GGUF's formats Q8_0 and Q4_0. A row is cut into blocks of 32 values. A block is a float16 scale
// and then 32 codes, and each value is the scale times its code:
//
//   Q8_0   34 bytes. A code is an int8.
//   Q4_0   18 bytes. Byte i has code i in its low half and code i + 16 in its high half, plus 8.
#pragma once

#include <cstdint>

#include "kernels/cast.h"
#include "kernels/scalar_math.h"

namespace md {

constexpr int kBlockValues = 32;
constexpr int kScaleBytes = 2;
constexpr int kNibbleOffset = 8;

// `bits` is the size of a code: 8 or 4.
MD_HOST_DEVICE constexpr int blockBytes(int bits) {
  return kScaleBytes + kBlockValues * bits / 8;
}

MD_INLINE Half scaleOf(const uint8_t* block) {
  return *reinterpret_cast<const Half*>(block);
}

template <int kBits>
MD_INLINE int codeOf(const uint8_t* block, int index) {
  const uint8_t* codes = block + kScaleBytes;
  if constexpr (kBits == 8) {
    return static_cast<int8_t>(codes[index]);
  } else {
    constexpr int kHalf = kBlockValues / 2;
    return (codes[index % kHalf] >> (index / kHalf * 4) & 15) - kNibbleOffset;
  }
}

namespace quantization {

// The first of the values with the largest magnitude, or the first NaN.
MD_INLINE float extremeOf(const float* values) {
  // All NaNs rank the same, and above infinity.
  const auto rankOf = [](float value) {
    const auto magnitude = static_cast<int32_t>(bitsOf(value) & ~kSignBit);
    constexpr auto kNaNRank = static_cast<int32_t>(kInfinityBits + 1);
    return magnitude < kNaNRank ? magnitude : kNaNRank;
  };
  float extreme = 0;
  int32_t highest = -1;
  for (int i = 0; i < kBlockValues; ++i) {
    const int32_t rank = rankOf(values[i]);
    extreme = rank > highest ? values[i] : extreme;
    highest = rank > highest ? rank : highest;
  }
  return extreme;
}

// Truncates. What is not finite, as after a scale too small to invert, is 0 in `gguf` on x86-64.
MD_INLINE int truncate(float value) {
  return static_cast<int>(fabsf(value) < 256 ? value : 0.0F);
}

MD_INLINE uint8_t byteCode(float scaled) {
  // Doubling is exact, so this rounds halves away from zero without a sum that could round.
  return static_cast<uint8_t>(truncate(2 * scaled) - truncate(scaled));
}

MD_INLINE int nibbleCode(float scaled) {
  // The product is also compared, which keeps host compilers from fusing it with the sum.
  const int code = truncate((fabsf(scaled) < 16 ? scaled : -8.5F) + 8.5F);
  return code < 15 ? code : 15;
}

}  // namespace quantization

// Packs one block, with the same bytes on every device.
template <int kBits>
MD_INLINE void quantizeBlock(uint8_t* block, const float* values) {
  using math::product;
  const float extreme = quantization::extremeOf(values);
  const float scale = kBits == 8 ? fabsf(extreme) / 127 : extreme / -kNibbleOffset;
  const float inverse = scale == 0 ? 0 : 1 / scale;

  Half stored = toHalf(scale);
  if (kBits == 4 && isNaN(extreme)) stored.bits |= (bitsOf(extreme) & kSignBit) >> 16;
  *reinterpret_cast<Half*>(block) = stored;

  uint8_t* codes = block + kScaleBytes;
  for (int i = 0; i < blockBytes(kBits) - kScaleBytes; ++i) {
    if constexpr (kBits == 8) {
      codes[i] = quantization::byteCode(product(values[i], inverse));
    } else {
      const int low = quantization::nibbleCode(product(values[i], inverse));
      const int high = quantization::nibbleCode(product(values[i + kBlockValues / 2], inverse));
      codes[i] = static_cast<uint8_t>(low | high << 4);
    }
  }
}

}  // namespace md
