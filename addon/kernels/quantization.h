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
  if constexpr (kBits == 8) return static_cast<int8_t>(codes[index]);
  constexpr int kHalf = kBlockValues / 2;
  return (index < kHalf ? codes[index] & 15 : codes[index - kHalf] >> 4) - kNibbleOffset;
}

}  // namespace md
