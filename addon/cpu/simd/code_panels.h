// The product of many rows with a packed weight, which is first unpacked into panels.
#pragma once

#include "cpu/simd/codes.h"

namespace md::cpu {
namespace {

// Each lane of Integers holds a pair of codes.
constexpr int kBlockPairs = kBlockValues / 2;

constexpr int kCodeVectors = 2;
constexpr int64_t kCodePanelWidth = kCodeVectors * kLanes;

// One block of a panel of the weight's rows, transposed so that each row has a lane.
struct PanelBlock {
  Integers pairs[kBlockPairs][kCodeVectors];
  Vector scales[kCodeVectors];
};

static_assert(sizeof(PanelBlock) <= kPanelBlockFloats * sizeof(float));
static_assert(kQuantizedColumns % kCodePanelWidth == 0);

// Transposes the four vectors' first quads, their second quads, and so on.
MD_INLINE void transposeQuads(Integers (&vectors)[kQuadLanes]) {
  Integers even[2];
  Integers odd[2];
  deinterleave(vectors[0], vectors[1], even[0], odd[0]);
  deinterleave(vectors[2], vectors[3], even[1], odd[1]);
  deinterleave(even[0], even[1], vectors[0], vectors[2]);
  deinterleave(odd[0], odd[1], vectors[1], vectors[3]);
}

// Fills in one vector of each pair, and of the scales.
template <int kBits>
MD_INLINE void unpackBlock(PanelBlock& out, int vector, const WeightRows& rows, int64_t offset) {
  constexpr int16_t kOffset = kBits == 4 ? kNibbleOffset : 0;
  Integers parts[kQuadLanes][kParts];
  MD_UNROLL
  for (int lane = 0; lane < kQuadLanes; ++lane) {
    loadParts<kBits>(parts[lane], rows, lane, offset);
  }
  MD_UNROLL
  for (int part = 0; part < kParts; ++part) {
    Integers pairs[] = {parts[0][part], parts[1][part], parts[2][part], parts[3][part]};
    transposeQuads(pairs);
    MD_UNROLL
    for (int i = 0; i < kQuadLanes; ++i) {
      out.pairs[part * kQuadLanes + i][vector] = Integers(Shorts(pairs[i]) - kOffset);
    }
  }
  out.scales[vector] = loadScales(rows, offset);
}

// Lays out the weight's rows from `column` on.
template <int kBits>
void unpackPanel(PanelBlock* panel, const QuantizedProduct& product, int64_t column) {
  constexpr int64_t kBytes = blockBytes(kBits);
  const int64_t rowBytes = product.blocks * kBytes;
  for (int vector = 0; vector < kCodeVectors; ++vector) {
    WeightRows rows;
    findRows(rows, product, column + vector * kLanes);
    for (int64_t block = 0; block < product.blocks; ++block) {
      MD_UNROLL
      for (const uint8_t* row : rows) {
        prefetch(row, kCodePanelWidth * rowBytes + block * kBytes);
      }
      unpackBlock<kBits>(panel[block], vector, rows, block * kBytes);
    }
  }
}

constexpr int kCodeTileRows = 4;

// Computes the tile at (row, column). One that overhangs the last row repeats it, and stores less.
MD_INLINE void multiplyCodeTile(const QuantizedProduct& product, const PanelBlock* panel,
                                int64_t row, int64_t column) {
  const int64_t blocks = product.blocks;
  const int64_t height = std::min<int64_t>(kCodeTileRows, product.rows - row);
  const RoundedBlock* inputs[kCodeTileRows];
  MD_UNROLL
  for (int r = 0; r < kCodeTileRows; ++r) {
    inputs[r] = product.input + (row + std::min<int64_t>(r, height - 1)) * blocks;
    prefetch(product.out, (row + r) * product.outStride + column);
  }

  Vector sums[kCodeTileRows][kCodeVectors] = {};
  for (int64_t block = 0; block < blocks; ++block) {
    Integers dots[kCodeTileRows][kCodeVectors] = {};
    MD_UNROLL
    for (int64_t pair = 0; pair < kBlockPairs; ++pair) {
      Integers weights[kCodeVectors];
      MD_UNROLL
      for (int v = 0; v < kCodeVectors; ++v) {
        weights[v] = inRegister(panel[block].pairs[pair][v]);
      }
      MD_UNROLL
      for (int r = 0; r < kCodeTileRows; ++r) {
        int32_t input;
        memcpy(&input, inputs[r][block].codes + 2 * pair, sizeof(input));
        MD_UNROLL
        for (int v = 0; v < kCodeVectors; ++v) {
          dots[r][v] = inRegister(dots[r][v] + multiplyPairs(weights[v], Integers{} + input));
        }
      }
    }
    MD_UNROLL
    for (int r = 0; r < kCodeTileRows; ++r) {
      prefetch(inputs[r], kCodeTileRows * blocks + block);
      MD_UNROLL
      for (int v = 0; v < kCodeVectors; ++v) {
        sums[r][v] += toFloats(dots[r][v]) * panel[block].scales[v] * inputs[r][block].scale;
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
