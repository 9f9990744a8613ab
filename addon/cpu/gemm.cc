// Blocks a product for the caches. How the depth is cut depends on nothing but the depth, so an
// element's value is the same however threads divide the result.
#include "cpu/gemm.h"

#include <algorithm>

#include "cpu/convert.h"
#include "cpu/scratch.h"
#include "cpu/thread_pool.h"

namespace md::cpu {
namespace {

// A tile's rows of `a`, at this depth, stay in the level 1 cache.
constexpr int64_t kPackedDepth = 768;

// The rows of `a` that are made float32 and contiguous at a time, when they are not so already.
constexpr int64_t kStagedRows = 48;

// The rows of a half-precision result that are kept in float32 until their sums are complete.
constexpr int64_t kHalfRows = 528;

// The size of the fewest equal parts of `total` that are about `limit` or less.
int64_t evenPart(int64_t total, int64_t limit, int64_t multiple) {
  return total <= limit ? total : roundUp(divideUp(total, divideUp(total, limit)), multiple);
}

void packFrom(const Loops& loops, float* packed, const Product& product, int64_t k, int64_t depth) {
  const auto [rows, columns] = product.bOffsets;
  if (rows == nullptr) {
    loops.pack(packed, product.b.from(k, 0), depth, product.columns);
  } else {
    loops.gather(packed, product.b.data, product.dtype(), {rows + k, columns}, depth,
                 product.columns);
  }
}

// The working memory of sumPacked.
struct Buffers {
  float* packed;
  float* staged;
  float* sums;  // The result itself, if that is float32.
  int64_t sumsStride;
};

void sumPacked(const Loops& loops, const Product& product, const float* bias, int64_t depthStep,
               const Buffers& buffers) {
  const auto [packed, staged, sums, sumsStride] = buffers;
  const bool halves = product.dtype() != DType::kFloat32;
  const bool direct = !halves && product.a.columnStride == 1;
  const int64_t rowStep = direct ? product.rows : kStagedRows;
  for (int64_t k = 0; k < product.depth; k += depthStep) {
    const int64_t depth = std::min(depthStep, product.depth - k);
    packFrom(loops, packed, product, k, depth);
    for (int64_t row = 0; row < product.rows; row += rowStep) {
      const int64_t rows = std::min(rowStep, product.rows - row);
      Matrix a = product.a.from(row, k);
      if (!direct) {
        loops.copyMatrix(staged, depth, a, rows, depth);
        a = {staged, DType::kFloat32, depth, 1};
      }
      // Sums that are finished in one step need not outlast it, and can stay in the cache.
      float* out = halves && depth == product.depth ? sums : sums + row * sumsStride;
      loops.multiply({out, sumsStride, static_cast<const float*>(a.data), a.rowStride, packed, 0,
                      k == 0 ? bias : out, k == 0 ? 0 : sumsStride, rows, product.columns, depth});
      if (halves && k + depth == product.depth) {
        product.block(row, 0, rows, product.columns).store(out, sumsStride);
      }
    }
  }
}

}  // namespace

Product Product::block(int64_t row, int64_t column, int64_t height, int64_t width) const {
  return {outAt(row, column),
          outStride,
          a.from(row, 0),
          b.from(0, column),
          bias == nullptr ? nullptr : advance(bias, dtype(), column),
          std::min(height, rows - row),
          std::min(width, columns - column),
          depth,
          {bOffsets.rows, bOffsets.rows == nullptr ? nullptr : bOffsets.columns + column}};
}

void Product::store(const float* sums, int64_t stride) const {
  for (int64_t row = 0; row < rows; ++row) {
    convert(outAt(row, 0), dtype(), sums + row * stride, DType::kFloat32, columns);
  }
}

void multiplyPacked(const Loops& loops, const Product& product) {
  const bool halves = product.dtype() != DType::kFloat32;
  const int64_t depth = evenPart(product.depth, kPackedDepth, kMaxLanes);
  const int64_t widest = std::min<int64_t>(loops.packFloats / depth, 1024);
  const int64_t width = roundUp(evenPart(product.columns, widest, loops.panelWidth), kMaxLanes);
  const int64_t height = halves ? evenPart(product.rows, kHalfRows, kStagedRows) : product.rows;

  const Scratch scratch((width + kStagedRows) * depth + width + (halves ? height * width : 0));
  float* packed = scratch.data();
  float* staged = packed + width * depth;
  float* biasBuffer = staged + kStagedRows * depth;
  float* sums = biasBuffer + width;

  for (int64_t column = 0; column < product.columns; column += width) {
    for (int64_t row = 0; row < product.rows; row += height) {
      const Product block = product.block(row, column, height, width);
      const float* bias = block.bias == nullptr
                              ? nullptr
                              : readFloats(biasBuffer, block.bias, block.dtype(), block.columns);
      const Buffers buffers{packed, staged, halves ? sums : static_cast<float*>(block.out),
                            halves ? width : block.outStride};
      sumPacked(loops, block, bias, depth, buffers);
    }
  }
}

// The transposed result is b^T a^T, in which the two have changed roles.
void multiplyShort(const Loops& loops, const Product& product) {
  constexpr int64_t kDepth = 2048;
  constexpr int64_t kColumns = 960;
  const int64_t stride = roundUp(product.rows, kMaxLanes);
  const int64_t depth = evenPart(product.depth, kDepth, kMaxLanes);
  const int64_t width = evenPart(product.columns, kColumns, kStagedRows);

  const Scratch scratch((depth + width) * stride);
  float* packed = scratch.data();
  float* sums = packed + depth * stride;

  for (int64_t column = 0; column < product.columns; column += width) {
    const Product block = product.block(0, column, product.rows, width);
    const Product flipped{sums,    stride,        block.b.transposed(), block.a.transposed(),
                          nullptr, block.columns, block.rows,           block.depth};
    sumPacked(loops, flipped, nullptr, depth, {packed, nullptr, sums, stride});
    loops.copyMatrix(static_cast<float*>(block.out), block.outStride,
                     {sums, DType::kFloat32, 1, stride}, block.rows, block.columns);
    for (int64_t row = 0; block.bias != nullptr && row < block.rows; ++row) {
      loops.map[kFunctionAdd](block.outAt(row, 0), block.outAt(row, 0), block.bias, block.columns);
    }
  }
}

void multiplyUnpacked(const Loops& loops, const Product& product) {
  // Each row of `b` in a step is a prefetch stream, and a processor tracks only so many.
  constexpr int64_t kDepth = 32;
  const int64_t whole = product.columns - product.columns % loops.panelWidth;
  auto* out = static_cast<float*>(product.out);
  for (int64_t k = 0; whole > 0 && k < product.depth; k += kDepth) {
    loops.multiply({out, product.outStride, static_cast<const float*>(product.a.from(0, k).data),
                    product.a.rowStride, static_cast<const float*>(product.b.from(k, 0).data),
                    product.b.rowStride, k == 0 ? static_cast<const float*>(product.bias) : out,
                    k == 0 ? 0 : product.outStride, product.rows, whole,
                    std::min(kDepth, product.depth - k)});
  }
  if (whole < product.columns) {
    multiplyPacked(loops, product.block(0, whole, product.rows, product.columns));
  }
}

}  // namespace md::cpu
