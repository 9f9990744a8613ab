// What the products with packed weights share. Both sides become 16-bit integers, whose products
// are summed exactly within a block. Unlike inputs of 8 bits, these add no error beside the
// weight's own.
//
// Widening bytes in order would take shuffles. Shifts and masks are cheaper, but give a block's
// codes as four parts: the even and the odd ones of its first half, and then of its second. So the
// input is rounded into that order too.
//
// An instruction set supplies Integers, multiplyPairs, deinterleave, loadQuads and repeatQuad: see
// portable.cc. A quad is four lanes, and holds 16 bytes of one row of the weight.
#pragma once

#include "cpu/simd/vector.h"

namespace md::cpu {
namespace {

constexpr int kQuadLanes = 4;
constexpr int kQuadBytes = 16;
constexpr int kQuads = kLanes / kQuadLanes;
constexpr int kParts = 4;
constexpr int kPartCodes = kBlockValues / kParts;

using Shorts = int16_t __attribute__((vector_size(sizeof(Integers))));
using UnsignedShorts = uint16_t __attribute__((vector_size(sizeof(Integers))));

MD_INLINE Vector toFloats(Integers value) {
  return __builtin_convertvector(value, Vector);
}

// Stops GCC from loading a value again for each use, and from regrouping an unrolled chain of
// integer sums, for which it has too few registers.
MD_INLINE Integers inRegister(Integers value) {
#if defined(__x86_64__) && !defined(__clang__)
  asm("" : "+v"(value));
#elif defined(__aarch64__) && !defined(__clang__)
  asm("" : "+w"(value));
#endif
  return value;
}

inline void roundBlocks(RoundedBlock* out, const float* in, int64_t blocks) {
  constexpr float kLargestCode = 32767;
  // The least that a block's range may be, so that no scale or product of scales is subnormal.
  constexpr float kLeastRange = 0x1p-80F;
  // Adding this leaves a number's nearest integer in the low bits.
  constexpr float kRounder = 0x1.8p23F;

  for (int64_t block = 0; block < blocks; ++block) {
    const float* values = in + block * kBlockValues;
    // Compared as bits, a NaN is the largest, and so reaches the results through the scale.
    uint32_t largest = bitsOf(kLeastRange);
    for (int i = 0; i < kBlockValues; ++i) {
      largest = std::max(largest, bitsOf(values[i]) & ~kSignBit);
    }
    const float inverse = kLargestCode / floatFromBits(largest);
    int16_t codes[kBlockValues];
    int32_t sum = 0;
    for (int i = 0; i < kBlockValues; ++i) {
      codes[i] = static_cast<int16_t>(bitsOf(values[i] * inverse + kRounder));
      sum += codes[i];
    }

    RoundedBlock& rounded = out[block];
    for (int half = 0; half < kBlockValues; half += 2 * kPartCodes) {
      for (int i = 0; i < kPartCodes; ++i) {
        rounded.codes[half + i] = codes[half + 2 * i];
        rounded.codes[half + kPartCodes + i] = codes[half + 2 * i + 1];
      }
    }
    rounded.scale = floatFromBits(largest) / kLargestCode;
    rounded.nibbleCorrection = -kNibbleOffset * sum;
  }
}

// Where kLanes rows of the weight start. Row r ends up in lane r of a result.
using WeightRows = const uint8_t* [kLanes];

// The rows from `first` on. Those that would lie past the last repeat it.
MD_INLINE void findRows(WeightRows& rows, const QuantizedProduct& product, int64_t first) {
  const int64_t rowBytes = product.blocks * blockBytes(product.bits);
  MD_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) {
    rows[lane] = product.weight + std::min(first + lane, product.columns - 1) * rowBytes;
  }
}

// The parts of the block at `offset`, in rows `lane`, `lane` + 4 and so on: one row in each quad.
// Codes of 4 bits still have kNibbleOffset added.
template <int kBits>
MD_INLINE void loadParts(Integers (&parts)[kParts], const WeightRows& rows, int lane,
                         int64_t offset) {
  const uint8_t* codes[kQuads];
  MD_UNROLL
  for (int quad = 0; quad < kQuads; ++quad) {
    codes[quad] = rows[quad * kQuadLanes + lane] + offset + kScaleBytes;
  }

  if constexpr (kBits == 8) {
    MD_UNROLL
    for (int64_t half = 0; half < 2; ++half) {
      const auto bytes = UnsignedShorts(loadQuads(codes, half * kQuadBytes));
      parts[2 * half] = Integers(Shorts(bytes << 8) >> 8);
      parts[2 * half + 1] = Integers(Shorts(bytes) >> 8);
    }
  } else {
    const auto nibbles = UnsignedShorts(loadQuads(codes, 0));
    parts[0] = Integers(nibbles & 15);
    parts[1] = Integers(nibbles >> 8 & 15);
    parts[2] = Integers(nibbles >> 4 & 15);
    parts[3] = Integers(nibbles >> 12);
  }
}

// The scale of the block at `offset`, in each row.
MD_INLINE Vector loadScales(const WeightRows& rows, int64_t offset) {
  // Collecting them in a vector keeps them off the stack.
  using Bits = uint16_t __attribute__((vector_size(kLanes * sizeof(Half))));
  Bits bits = {};
  MD_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) {
    bits[lane] = scaleOf(rows[lane] + offset).bits;
  }
  Half scales[kLanes];
  memcpy(scales, &bits, sizeof(bits));
  return load(scales);
}

}  // namespace
}  // namespace md::cpu
