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
  for (int first = 0; first < kQuadLanes; ++first) {
    Integers parts[kParts];
    loadParts<kBits>(parts, rows, first, offset);
    MD_UNROLL
    for (int64_t part = 0; part < kParts; ++part) {
      dots[first] += multiplyPairs(parts[part], repeatQuad(input.codes + part * kPartCodes));
    }
    dots[first] = inRegister(dots[first]);
  }
  const Integers total =
      addNeighbours(addNeighbours(dots[0], dots[1]), addNeighbours(dots[2], dots[3]));
  return kBits == 4 ? total + input.nibbleCorrection : total;
}

template <int kBits>
MD_INLINE Vector dotRows(const RoundedBlock* input, const WeightRows& rows, int64_t blocks) {
  constexpr int64_t kBytes = blockBytes(kBits);
  Vector sums = {};
  int64_t fetched = 0;
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t offset = block * kBytes;
    if (offset + kBytes > fetched) {
      MD_UNROLL
      for (const uint8_t* row : rows) {
        prefetch(row, fetched + kStreamLead);
      }
      fetched += kLineBytes;
    }
    const Vector scales = loadScales(rows, offset) * input[block].scale;
    sums += toFloats(dotBlock<kBits>(input[block], rows, offset)) * scales;
  }
  return sums;
}

template <int kBits>
void dotStreams(const QuantizedProduct& product) {
  const int64_t blocks = product.blocks;
  const Streams<kLanes> streams(product.columns);
  for (int64_t step = 0; step < streams.steps(); ++step) {
    WeightRows rows;
    MD_UNROLL
    for (int s = 0; s < kLanes; ++s) {
      rows[s] = product.weight + streams.row(s, step) * blocks * blockBytes(kBits);
    }
    for (int64_t row = 0; row < product.rows; ++row) {
      const Vector sums = dotRows<kBits>(product.input + row * blocks, rows, blocks);
      float* out = product.out + row * product.outStride;
      MD_UNROLL
      for (int s = 0; s < kLanes; ++s) {
        if (streams.has(s, step)) out[streams.row(s, step)] = sums[s];
      }
    }
  }
}

inline void dotQuantized(const QuantizedProduct& product) {
  if (product.bits == 8) {
    dotStreams<8>(product);
  } else {
    dotStreams<4>(product);
  }
}

}  // namespace
}  // namespace md::cpu
