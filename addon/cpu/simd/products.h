// The arithmetic of matmul.
#pragma once

#include "cpu/simd/vector.h"

namespace md::cpu {
namespace {

// A tile's sums, a row of the panel and one element of `a` must fit in the registers. At least
// eight sums keep two FMA units busy.
template <int kVectors>
constexpr int kTileRows = kVectors == kPanelVectors ? 6 : 8;

// A multiple of both heights.
constexpr int64_t kStripRows = 24;

// How far along its rows an unpacked `b` is fetched ahead.
constexpr int64_t kUnpackedLead = 128;

// Computes the tile at (row, column). One that overhangs the last row repeats it, and stores less.
template <int kVectors, bool kPacked>
MD_INLINE void multiplyTile(const BlockProduct& product, int64_t row, int64_t column) {
  constexpr int kRows = kTileRows<kVectors>;
  const int64_t height = std::min<int64_t>(kRows, product.rows - row);
  const int64_t width = product.columns - column;
  const int64_t depth = product.depth;
  const int64_t outStride = product.outStride;
  float* out = product.out + row * outStride + column;

  const float* a[kRows];
  Vector sums[kRows][kVectors];
  MD_UNROLL
  for (int r = 0; r < kRows; ++r) {
    a[r] = product.a + (row + std::min<int64_t>(r, height - 1)) * product.aStride;
    MD_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = Vector{};
      prefetch(out, r * outStride + v * kLanes);
    }
  }

  const float* panel = product.b + (kPacked ? column * depth : column);
  const int64_t panelStride = kPacked ? kVectors * kLanes : product.bStride;
  const int64_t nextTile = kRows * product.aStride;
  for (int64_t line = 0; line < depth; line += kLineFloats) {
    MD_UNROLL
    for (int r = 0; r < kRows; ++r)
      prefetch(a[r], nextTile + line);
    const int64_t end = std::min(line + kLineFloats, depth);
    for (int64_t k = line; k < end; ++k) {
      Vector b[kVectors];
      MD_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        b[v] = load(panel + k * panelStride + v * kLanes);
        if (!kPacked && v * kLanes % kLineFloats == 0)
          prefetch(panel, k * panelStride + v * kLanes + kUnpackedLead);
      }
      MD_UNROLL
      for (int r = 0; r < kRows; ++r) {
        MD_UNROLL
        for (int v = 0; v < kVectors; ++v)
          sums[r][v] += a[r][k] * b[v];
      }
    }
  }

  const float* addend = product.addend;
  const int64_t addendStride = product.addendStride;
  MD_UNROLL
  for (int r = 0; r < kRows; ++r) {
    if (r >= height) break;
    MD_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t left = v == kVectors - 1 ? width - v * kLanes : kLanes;
      if (addend != nullptr) {
        sums[r][v] += loadUpTo(addend + (row + r) * addendStride + column + v * kLanes, left);
      }
      storeUpTo(out + r * outStride + v * kLanes, sums[r][v], left);
    }
  }
}

// Multiplies a strip of rows by the panel at `column`, with the narrowest tiles that cover it.
template <int kVectors, bool kPacked>
__attribute__((noinline)) void multiplyStrip(const BlockProduct& product, int64_t strip,
                                             int64_t column) {
  if constexpr (kPacked && kVectors > 1) {
    if (product.columns - column <= (kVectors - 1) * kLanes) {
      multiplyStrip<kVectors - 1, true>(product, strip, column);
      return;
    }
  }
  const int64_t end = std::min(strip + kStripRows, product.rows);
  for (int64_t row = strip; row < end; row += kTileRows<kVectors>) {
    multiplyTile<kVectors, kPacked>(product, row, column);
  }
}

inline void multiply(const BlockProduct& product) {
  for (int64_t strip = 0; strip < product.rows; strip += kStripRows) {
    for (int64_t column = 0; column < product.columns; column += kPanelWidth) {
      if (product.bStride == 0) {
        multiplyStrip<kPanelVectors, true>(product, strip, column);
      } else {
        multiplyStrip<kPanelVectors, false>(product, strip, column);
      }
    }
  }
}

template <typename Stored>
void dotStored(float* out, const float* x, const Matrix& b, int64_t depth, int64_t columns,
               bool fetchAhead) {
  const int64_t stride = b.columnStride;
  for (int64_t column = 0; column < columns; column += kStreams) {
    const int64_t count = std::min<int64_t>(kStreams, columns - column);
    const Stored* streams[kStreams];
    Vector sums[kStreams] = {};
    MD_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      streams[s] =
          static_cast<const Stored*>(b.data) + (column + std::min<int64_t>(s, count - 1)) * stride;
    }
    int64_t k = 0;
    for (; k + kLanes <= depth; k += kLanes) {
      MD_UNROLL
      for (int s = 0; s < kStreams; ++s) {
        sums[s] += load(x + k) * load(streams[s] + k);
        if (fetchAhead) prefetch(streams[s], kStreams * stride + k);
      }
    }
    MD_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      if (s >= count) break;
      if (k < depth) {
        sums[s] += loadFirst(x + k, depth - k, 0) * loadFirst(streams[s] + k, depth - k, 0);
      }
      out[column + s] += sumOfLanes(sums[s]);
    }
  }
}

inline void dotColumns(float* out, const float* x, const Matrix& b, int64_t depth, int64_t columns,
                       bool fetchAhead) {
  if (b.dtype == DType::kFloat32) dotStored<float>(out, x, b, depth, columns, fetchAhead);
  if (b.dtype == DType::kFloat16) dotStored<Half>(out, x, b, depth, columns, fetchAhead);
  if (b.dtype == DType::kBFloat16) dotStored<BFloat16>(out, x, b, depth, columns, fetchAhead);
}

template <int kRows, typename Stored>
MD_INLINE void addRows(float* out, const float* x, const Stored* b, int64_t stride, int64_t columns,
                       bool fetchAhead) {
  float factors[kRows];
  std::copy_n(x, kRows, factors);
  for (int64_t i = 0; i < columns; i += kLanes) {
    const int64_t left = columns - i;
    Vector total = {};
    MD_UNROLL
    for (int r = 0; r < kRows; ++r) {
      total += factors[r] * loadUpTo(b + r * stride + i, left);
      if (fetchAhead) prefetch(b, (r + kRows) * stride + i);
    }
    storeUpTo(out + i, loadUpTo(out + i, left) + total, left);
  }
}

template <typename Stored>
void combineStored(float* out, const float* x, const Matrix& b, int64_t depth, int64_t columns,
                   bool fetchAhead) {
  const auto* rows = static_cast<const Stored*>(b.data);
  int64_t k = 0;
  for (; k + kStreams <= depth; k += kStreams) {
    addRows<kStreams>(out, x + k, rows + k * b.rowStride, b.rowStride, columns, fetchAhead);
  }
  for (; k < depth; ++k)
    addRows<1>(out, x + k, rows + k * b.rowStride, b.rowStride, columns, fetchAhead);
}

inline void combineRows(float* out, const float* x, const Matrix& b, int64_t depth, int64_t columns,
                        bool fetchAhead) {
  if (b.dtype == DType::kFloat32) combineStored<float>(out, x, b, depth, columns, fetchAhead);
  if (b.dtype == DType::kFloat16) combineStored<Half>(out, x, b, depth, columns, fetchAhead);
  if (b.dtype == DType::kBFloat16) combineStored<BFloat16>(out, x, b, depth, columns, fetchAhead);
}

}  // namespace
}  // namespace md::cpu
