// The product of a few rows with a packed weight, which is read where it lies.
#pragma once

#include "cpu/simd/codes.h"
#include "cpu/simd/streams.h"

namespace md::cpu {
namespace {

// Within each quad, the sums of a's two pairs of neighbours, and then those of b's.
MD_INLINE Integers addNeighbours(Integers a, Integers b) {
  Integers even;
  Integers odd;
  deinterleave(a, b, even, odd);
  return even + odd;
}

// The dot product of one block of the input with the block at `offset` in each row.
template <int kBits>
MD_INLINE Integers dotBlock(const RoundedBlock& input, const WeightRows& rows, int64_t offset) {
  Integers dots[kQuadLanes] = {};
  MD_UNROLL
  for (int lane = 0; lane < kQuadLanes; ++lane) {
    Integers parts[kParts];
    loadParts<kBits>(parts, rows, lane, offset);
    MD_UNROLL
    for (int64_t part = 0; part < kParts; ++part) {
      dots[lane] += multiplyPairs(parts[part], repeatQuad(input.codes + part * kPartCodes));
    }
    dots[lane] = inRegister(dots[lane]);
  }
  const Integers total =
      addNeighbours(addNeighbours(dots[0], dots[1]), addNeighbours(dots[2], dots[3]));
  return kBits == 4 ? total + input.nibbleCorrection : total;
}

template <int kBits>
MD_INLINE Vector scaledDot(const RoundedBlock& input, const WeightRows& rows, int64_t offset) {
  return toFloats(dotBlock<kBits>(input, rows, offset)) * (loadScales(rows, offset) * input.scale);
}

// Codes of 8 bits take longer to read than to multiply, so each lane has a stream of its own.
inline void dotBytes(const QuantizedProduct& product) {
  constexpr int64_t kBytes = blockBytes(8);
  const int64_t blocks = product.blocks;
  const Streams<kLanes> streams(product.columns);
  for (int64_t step = 0; step < streams.steps(); ++step) {
    WeightRows rows;
    MD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      rows[lane] = product.weight + streams.row(lane, step) * blocks * kBytes;
    }
    for (int64_t row = 0; row < product.rows; ++row) {
      Vector sums = {};
      int64_t fetched = 0;
      for (int64_t block = 0; block < blocks; ++block) {
        if ((block + 1) * kBytes > fetched) {
          MD_UNROLL
          for (const uint8_t* stream : rows) {
            prefetch(stream, fetched + kStreamLead);
          }
          fetched += kLineBytes;
        }
        sums += scaledDot<8>(product.input[row * blocks + block], rows, block * kBytes);
      }
      float* out = product.out + row * product.outStride;
      MD_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        if (streams.has(lane, step)) out[streams.row(lane, step)] = sums[lane];
      }
    }
  }
}

// With codes of 4 bits, one stream keeps up with the arithmetic, and starts sooner than several.
inline void dotNibbles(const QuantizedProduct& product) {
  constexpr int64_t kBytes = blockBytes(4);
  // A single stream is read faster than each of several, so it is fetched further ahead.
  constexpr int64_t kLead = 16 * kLineBytes;
  const int64_t blocks = product.blocks;
  for (int64_t at = 0; at < kLanes * blocks * kBytes + kLead; at += kLineBytes) {
    prefetch(product.weight, at);
  }
  for (int64_t column = 0; column < product.columns; column += kLanes) {
    WeightRows rows;
    findRows(rows, product, column);
    for (int64_t row = 0; row < product.rows; ++row) {
      Vector sums = {};
      for (int64_t block = 0; block < blocks; ++block) {
        // Each block fetches its share of the next kLanes rows.
        MD_UNROLL
        for (int64_t at = 0; at < kLanes * kBytes; at += kLineBytes) {
          prefetch(rows[0], kLanes * (blocks + block) * kBytes + kLead + at);
        }
        sums += scaledDot<4>(product.input[row * blocks + block], rows, block * kBytes);
      }
      storeUpTo(product.out + row * product.outStride + column, sums, product.columns - column);
    }
  }
}

inline void dotQuantized(const QuantizedProduct& product) {
  if (product.bits == 8) {
    dotBytes(product);
  } else {
    dotNibbles(product);
  }
}

}  // namespace
}  // namespace md::cpu
