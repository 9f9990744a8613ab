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

// The rows of `a` that a tile fetches for later ones while it computes.
struct RowsAhead {
  int64_t first;
  int64_t count;
};

// Adds the terms of depths [begin, end) to a tile's sums. `b` moves along the panel.
template <int kRows, int kVectors, bool kPacked>
MD_INLINE void accumulate(Vector (&sums)[kRows][kVectors], const float* const (&a)[kRows],
                          const float*& b, int64_t bStride, int64_t begin, int64_t end) {
  // Unrolled, this loop runs out of registers and is slower.
  MD_PRAGMA(GCC unroll 1)
  for (int64_t k = begin; k < end; ++k) {
    Vector terms[kVectors];
    MD_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      terms[v] = load(b + v * kLanes);
      if (!kPacked && v * kLanes % kLineFloats == 0) prefetch(b, v * kLanes + kUnpackedLead);
    }
    MD_UNROLL
    for (int r = 0; r < kRows; ++r) {
      MD_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] += a[r][k] * terms[v];
    }
    b += bStride;
  }
}

// Adds the addend to a tile's sums, and stores the first `height` rows and `width` columns.
template <int kRows, int kVectors>
MD_INLINE void storeTile(const BlockProduct& product, Vector (&sums)[kRows][kVectors], int64_t row,
                         int64_t column, int64_t height, int64_t width) {
  const int64_t outStride = product.outStride;
  const int64_t addendStride = product.addendStride;
  float* out = product.out + row * outStride + column;
  const auto left = [&](int v) { return v == kVectors - 1 ? width - v * kLanes : kLanes; };
  if (product.addend != nullptr) {
    const float* addend = product.addend + row * addendStride + column;
    MD_UNROLL
    for (int r = 0; r < kRows; ++r) {
      MD_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if (r < height) sums[r][v] += loadUpTo(addend + r * addendStride + v * kLanes, left(v));
      }
    }
  }
  MD_UNROLL
  for (int r = 0; r < kRows; ++r) {
    MD_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if (r < height) storeUpTo(out + r * outStride + v * kLanes, sums[r][v], left(v));
    }
  }
}

// Computes the tile at (row, column). One that overhangs the last row repeats it, and stores less.
// One that is known to be whole takes fewer instructions, which counts where the depth is small.
template <int kRows, int kVectors, bool kPacked, bool kWhole = false>
__attribute__((noinline)) void multiplyTile(const BlockProduct& product, int64_t row,
                                            int64_t column, RowsAhead ahead) {
  const int64_t height = kWhole ? kRows : std::min<int64_t>(kRows, product.rows - row);
  const int64_t width = kWhole ? kVectors * kLanes : product.columns - column;
  const int64_t depth = product.depth;

  const float* a[kRows];
  Vector sums[kRows][kVectors];
  MD_UNROLL
  for (int r = 0; r < kRows; ++r) {
    a[r] = product.a + (row + std::min<int64_t>(r, height - 1)) * product.aStride;
    MD_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = Vector{};
      prefetch(product.out, (row + r) * product.outStride + column + v * kLanes);
    }
  }

  const float* b = product.b + (kPacked ? column * depth : column);
  const int64_t bStride = kPacked ? kVectors * kLanes : product.bStride;
  int64_t k = 0;
  for (; ahead.count > 0 && k + kLineFloats <= depth; k += kLineFloats) {
    for (int64_t r = ahead.first; r < ahead.first + ahead.count; ++r)
      prefetch(product.a, r * product.aStride + k);
    accumulate<kRows, kVectors, kPacked>(sums, a, b, bStride, k, k + kLineFloats);
  }
  accumulate<kRows, kVectors, kPacked>(sums, a, b, bStride, k, depth);
  storeTile(product, sums, row, column, height, width);
}

// Multiplies a strip of rows by the panel at `column`, with the narrowest tiles that cover it.
template <int kVectors, bool kPacked>
void multiplyStrip(const BlockProduct& product, int64_t strip, int64_t column, bool fetchAhead) {
  if constexpr (kPacked && kVectors > 1) {
    if (product.columns - column <= (kVectors - 1) * kLanes) {
      multiplyStrip<kVectors - 1, true>(product, strip, column, fetchAhead);
      return;
    }
  }
  constexpr int kRows = kTileRows<kVectors>;
  const int64_t end = std::min(strip + kStripRows, product.rows);
  for (int64_t row = strip; row < end; row += kRows) {
    const RowsAhead ahead{row + kRows, fetchAhead ? kRows : 0};
    multiplyTile<kRows, kVectors, kPacked>(product, row, column, ahead);
  }
}

// Multiplies one tile's rows by the first `panels` panels. Those rows stay in the level 1 cache,
// while the panels stream from level 2. The last tiles share out the fetching of the next rows.
template <int kRows>
void multiplyAcross(const BlockProduct& product, int64_t row, int64_t panels) {
  const int64_t share = divideUp(kRows, panels);
  RowsAhead ahead{row + kRows, 0};
  for (int64_t panel = 0; panel < panels; ++panel) {
    ahead.first += ahead.count;
    ahead.count = (panels - 1 - panel) * share < kRows ? share : 0;
    const int64_t column = panel * kPanelWidth;
    if (row + kRows <= product.rows && column + kPanelWidth <= product.columns) {
      multiplyTile<kRows, kPanelVectors, true, true>(product, row, column, ahead);
    } else {
      multiplyTile<kRows, kPanelVectors, true>(product, row, column, ahead);
    }
  }
}

inline void multiplyPackedStrip(const BlockProduct& product, int64_t strip) {
  // These fill all of a tile's vectors, and what is left takes narrower tiles.
  const int64_t panels = roundUp(product.columns, kLanes) / kPanelWidth;
  const int64_t end = std::min(strip + kStripRows, product.rows);
  for (int64_t row = strip; panels > 0 && row < end; row += kTileRows<kPanelVectors>) {
    if (end - row > 4) {
      multiplyAcross<kTileRows<kPanelVectors>>(product, row, panels);
    } else if (end - row > 2) {
      multiplyAcross<4>(product, row, panels);
    } else {
      multiplyAcross<2>(product, row, panels);
    }
  }
  if (panels * kPanelWidth < product.columns) {
    multiplyStrip<kPanelVectors, true>(product, strip, panels * kPanelWidth, panels == 0);
  }
}

inline void multiply(const BlockProduct& product) {
  for (int64_t strip = 0; strip < product.rows; strip += kStripRows) {
    if (product.bStride == 0) {
      multiplyPackedStrip(product, strip);
      continue;
    }
    for (int64_t column = 0; column < product.columns; column += kPanelWidth)
      multiplyStrip<kPanelVectors, false>(product, strip, column, false);
  }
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
