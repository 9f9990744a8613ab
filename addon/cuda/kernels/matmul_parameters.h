// What the host tells the matmul kernels, and the geometry that both sides must agree on.
#pragma once

#include <cstdint>

#include "kernels/dtype.h"
#include "kernels/layout.h"

namespace md::cuda {

// One factor, seen from the dimension that the product sums over.
struct Factor {
  const void* data;
  int64_t outerStride;  // Between rows of `a`, or between columns of `b`.
  int64_t depthStride;  // Along k.
};

struct MatmulParameters {
  void* out;
  const void* bias;  // May be null.
  Factor a;
  Factor b;
  int64_t m;
  int64_t n;
  int64_t k;
  Layout<2> batches;  // Where each batch's `a` and `b` start.
  DType dtype;
};

// A block computes kRows x kColumns results, and each thread a square of kSide x kSide of them.
template <int Rows, int Columns, int Side, int Depth>
struct Tile {
  static constexpr int kRows = Rows;
  static constexpr int kColumns = Columns;
  static constexpr int kSide = Side;
  static constexpr int kDepth = Depth;
  static constexpr int kThreads = (Rows / Side) * (Columns / Side);
};

using FlatTile = Tile<16, 64, 4, 16>;
using SmallTile = Tile<64, 64, 4, 16>;
using LargeTile = Tile<128, 128, 8, 8>;

// The kernels for a few rows. A block takes one row and kMatvecColumns columns.
constexpr int kMatvecThreads = 256;
constexpr int kMatvecColumns = 32;

}  // namespace md::cuda
