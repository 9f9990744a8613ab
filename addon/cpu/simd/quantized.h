// The arithmetic of products with packed weights. Both sides become 16-bit integers, whose products
// are summed exactly within a block. Unlike inputs of 8 bits, these add no error beside the
// weight's own.
//
// An instruction set supplies Integers, repeat, multiplyPairs and loadCodes: see portable.cc.
#pragma once

#include "cpu/simd/streams.h"

namespace md::cpu {
namespace {

// Each lane of Integers holds a pair of neighbouring codes.
constexpr int kBlockPairs = kBlockValues / 2;
constexpr int kBlockVectors = kBlockPairs / kLanes;

MD_INLINE Integers loadPairs(const void* in) {
  Integers value;
  memcpy(&value, in, sizeof(value));
  return value;
}

MD_INLINE Vector toFloats(Integers value) {
  return __builtin_convertvector(value, Vector);
}

// Stops GCC from regrouping an unrolled chain of integer sums, for which it has too few registers.
MD_INLINE void keepInRegister([[maybe_unused]] Integers& value) {
#if defined(__x86_64__) && !defined(__clang__)
  asm("" : "+v"(value));
#elif defined(__aarch64__) && !defined(__clang__)
  asm("" : "+w"(value));
#endif
}

inline void roundBlocks(int16_t* codes, float* scales, const float* in, int64_t blocks) {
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
    scales[block] = floatFromBits(largest) / kLargestCode;
    for (int i = 0; i < kBlockValues; ++i) {
      const uint32_t bits = bitsOf(values[i] * inverse + kRounder);
      codes[block * kBlockValues + i] = static_cast<int16_t>(bits);
    }
  }
}

// The rows of the weight that share each load of the input.
constexpr int kCodeStreams = 4;

// Multiplies one row of the input by the row that each stream has reached.
template <int kBits>
MD_INLINE void dotBlocks(const QuantizedProduct& product, int64_t row,
                         const Streams<kCodeStreams>& streams, int64_t step) {
  constexpr int64_t kBytes = blockBytes(kBits);
  const int64_t blocks = product.blocks;
  const int16_t* inputs = product.codes + row * blocks * kBlockValues;
  const float* inputScales = product.scales + row * blocks;

  const uint8_t* weights[kCodeStreams];
  MD_UNROLL
  for (int s = 0; s < kCodeStreams; ++s) {
    weights[s] = product.weight + streams.row(s, step) * blocks * kBytes;
  }

  Vector sums[kCodeStreams] = {};
  for (int64_t block = 0; block < blocks; ++block) {
    MD_UNROLL
    for (int s = 0; s < kCodeStreams; ++s) {
      const uint8_t* packed = weights[s] + block * kBytes;
      prefetch(packed, kStreamLead);
      Integers dot = {};
      MD_UNROLL
      for (int v = 0; v < kBlockVectors; ++v) {
        const Integers input = loadPairs(inputs + block * kBlockValues + v * kLanes * 2);
        dot += multiplyPairs(loadCodes<kBits>(packed + kScaleBytes, v), input);
      }
      sums[s] += toFloats(dot) * (repeat(scaleOf(packed)) * inputScales[block]);
    }
  }

  float totals[kCodeStreams];
  sumLanes(totals, sums);
  MD_UNROLL
  for (int s = 0; s < kCodeStreams; ++s) {
    if (streams.has(s, step))
      product.out[row * product.outStride + streams.row(s, step)] = totals[s];
  }
}

inline void dotQuantized(const QuantizedProduct& product) {
  const Streams<kCodeStreams> streams(product.columns);
  for (int64_t step = 0; step < streams.steps(); ++step) {
    for (int64_t row = 0; row < product.rows; ++row) {
      if (product.bits == 8) {
        dotBlocks<8>(product, row, streams, step);
      } else {
        dotBlocks<4>(product, row, streams, step);
      }
    }
  }
}

// One block of a panel of the weight's rows, transposed so that each row has a lane.
constexpr int kCodeVectors = 2;
constexpr int64_t kCodePanelWidth = kCodeVectors * kLanes;

struct PanelBlock {
  Integers pairs[kBlockPairs][kCodeVectors];
  Vector scales[kCodeVectors];
};

static_assert(sizeof(PanelBlock) <= kPanelBlockFloats * sizeof(float));
static_assert(kQuantizedColumns % kCodePanelWidth == 0);

// Lays out the weight's rows from `column` on. A panel that overhangs the last row repeats it.
template <int kBits>
void unpackPanel(PanelBlock* panel, const QuantizedProduct& product, int64_t column) {
  constexpr int64_t kBytes = blockBytes(kBits);
  const int64_t rowBytes = product.blocks * kBytes;
  for (int half = 0; half < kCodeVectors; ++half) {
    const uint8_t* weights[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t row = std::min(column + half * kLanes + lane, product.columns - 1);
      weights[lane] = product.weight + row * rowBytes;
    }
    for (int64_t block = 0; block < product.blocks; ++block) {
      Half scales[kLanes];
      MD_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        scales[lane] = scaleOf(weights[lane] + block * kBytes);
        prefetch(weights[lane], kCodePanelWidth * rowBytes + block * kBytes);
      }
      MD_UNROLL
      for (int v = 0; v < kBlockVectors; ++v) {
        Vector square[kLanes];
        MD_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) {
          const uint8_t* codes = weights[lane] + block * kBytes + kScaleBytes;
          square[lane] = reinterpret_cast<Vector>(loadCodes<kBits>(codes, v));
        }
        transpose(square);
        MD_UNROLL
        for (int pair = 0; pair < kLanes; ++pair) {
          panel[block].pairs[v * kLanes + pair][half] = reinterpret_cast<Integers>(square[pair]);
        }
      }
      panel[block].scales[half] = load(scales);
    }
  }
}

constexpr int kCodeTileRows = 4;

// Computes the tile at (row, column). One that overhangs the last row repeats it, and stores less.
MD_INLINE void multiplyCodeTile(const QuantizedProduct& product, const PanelBlock* panel,
                                int64_t row, int64_t column) {
  const int64_t blocks = product.blocks;
  const int64_t height = std::min<int64_t>(kCodeTileRows, product.rows - row);
  const int16_t* inputs[kCodeTileRows];
  const float* inputScales[kCodeTileRows];
  MD_UNROLL
  for (int r = 0; r < kCodeTileRows; ++r) {
    const int64_t first = (row + std::min<int64_t>(r, height - 1)) * blocks;
    inputs[r] = product.codes + first * kBlockValues;
    inputScales[r] = product.scales + first;
  }

  Vector sums[kCodeTileRows][kCodeVectors] = {};
  for (int64_t block = 0; block < blocks; ++block) {
    Integers dots[kCodeTileRows][kCodeVectors] = {};
    MD_UNROLL
    for (int64_t pair = 0; pair < kBlockPairs; ++pair) {
      MD_UNROLL
      for (int r = 0; r < kCodeTileRows; ++r) {
        int32_t input;
        memcpy(&input, inputs[r] + block * kBlockValues + 2 * pair, sizeof(input));
        MD_UNROLL
        for (int v = 0; v < kCodeVectors; ++v) {
          dots[r][v] += multiplyPairs(panel[block].pairs[pair][v], Integers{} + input);
          keepInRegister(dots[r][v]);
        }
      }
    }
    MD_UNROLL
    for (int r = 0; r < kCodeTileRows; ++r) {
      MD_UNROLL
      for (int v = 0; v < kCodeVectors; ++v) {
        sums[r][v] += toFloats(dots[r][v]) * panel[block].scales[v] * inputScales[r][block];
      }
    }
  }

  MD_UNROLL
  for (int r = 0; r < kCodeTileRows; ++r) {
    if (r >= height) break;
    MD_UNROLL
    for (int v = 0; v < kCodeVectors; ++v) {
      store(product.out + (row + r) * product.outStride + column + v * kLanes, sums[r][v]);
    }
  }
}

inline void multiplyQuantized(const QuantizedProduct& product, float* scratch) {
  auto* panel = reinterpret_cast<PanelBlock*>(scratch);
  for (int64_t column = 0; column < product.columns; column += kCodePanelWidth) {
    if (product.bits == 8) {
      unpackPanel<8>(panel, product, column);
    } else {
      unpackPanel<4>(panel, product, column);
    }
    for (int64_t row = 0; row < product.rows; row += kCodeTileRows) {
      multiplyCodeTile(product, panel, row, column);
    }
  }
}

}  // namespace
}  // namespace md::cpu
