// The ways to multiply two float matrices. matmul.cc chooses among them.
#pragma once

#include <cstdint>

#include "cpu/loops.h"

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

  DType dtype() const { return a.dtype; }

  void* outAt(int64_t row, int64_t column) const {
    return advance(out, dtype(), row * outStride + column);
  }

  // The product that gives the block of the result at (row, column), cut to the result's edges.
  Product block(int64_t row, int64_t column, int64_t height, int64_t width) const;

  // Casts finished sums into `out`.
  void store(const float* sums, int64_t stride) const;
};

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
