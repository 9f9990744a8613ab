// The ways to multiply two float matrices. matmul.cc chooses among them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/loops.h"
#include "cpu/thread_pool.h"

namespace md::cpu {

// out[rows, columns] = a[rows, depth] b[depth, columns] + bias[columns], all of one dtype.
struct Product {
  void* out;
  int64_t outStride;
  Matrix a;
  Matrix b;
  const void* bias;  // May be null.
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Offsets bOffsets = {};  // If set, in place of the strides of `b`. Only multiplyPacked takes them.

  DType dtype() const { return a.dtype; }

  void* outAt(int64_t row, int64_t column) const {
    return advance(out, dtype(), row * outStride + column);
  }

  // The product that gives the block of the result at (row, column), cut to the result's edges.
  Product block(int64_t row, int64_t column, int64_t height, int64_t width) const;

  // Casts finished sums into `out`.
  void store(const float* sums, int64_t stride) const;
};

// The fewest multiplications worth handing to another thread.
constexpr double kProductGrain = 131072;

// Rows are shared among threads in multiples of this, which every tile's height divides.
constexpr int64_t kRowMultiple = 24;

struct Range {
  int64_t first;
  int64_t count;
};

// Share number `index` of `total`, when that is cut at multiples into `shares` that differ by at
// most one multiple. None is empty if there are as many multiples as shares.
inline Range evenShare(int64_t total, int64_t multiple, int64_t shares, int64_t index) {
  const int64_t units = divideUp(total, multiple);
  const int64_t first = units * index / shares * multiple;
  return {first, std::min(units * (index + 1) / shares * multiple, total) - first};
}

// For all of these, no size is 0. All but the last run on the calling thread.

// Packs `b`, and streams the rows of `a` past it.
void multiplyPacked(const Loops& loops, const Product& product);

// Packs a short `a`, and streams `b` past it, which saves packing a layer's weights for a few
// tokens. Needs float32, and contiguous columns in `b`.
constexpr int64_t kShortRows = 64;
void multiplyShort(const Loops& loops, const Product& product);

// The same saving for a `b` with contiguous rows, which tiles read where they lie. Needs float32,
// contiguous rows in `a` too, and no repeated rows in `b`.
constexpr int64_t kUnpackedRows = 24;
void multiplyUnpacked(const Loops& loops, const Product& product);

// Packs nothing. Needs contiguous rows or columns in `b`.
constexpr int64_t kFewRows = 4;
void multiplyFewRows(const Loops& loops, const Product& product);

// The same, on all threads, for a `b` with contiguous rows that are too short to divide well. Each
// thread reads whole rows instead, and the partial sums are added at the end.
constexpr int64_t kShortColumns = 8192;
void multiplyFewRowsByDepth(const Loops& loops, const Product& product);

}  // namespace md::cpu
