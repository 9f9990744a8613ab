// Products with only a few rows, such as a language model makes for each token. Their time is that
// of reading `b`, so they read it once, in order, and where it lies.
#include <algorithm>

#include "cpu/gemm.h"
#include "cpu/scratch.h"
#include "cpu/thread_pool.h"

namespace md::cpu {
namespace {

void startSums(const Loops& loops, const Product& product, float* sums, int64_t stride) {
  if (product.bias == nullptr) {
    std::fill_n(sums, product.rows * stride, 0.0F);
  } else {
    const Matrix bias{product.bias, product.dtype(), 0, 1};
    loops.copyMatrix(sums, stride, bias, product.rows, product.columns);
  }
}

// Adds the terms of depths [begin, end) to `sums`.
void addTerms(const Loops& loops, const Product& product, int64_t begin, int64_t end, float* sums,
              int64_t stride) {
  constexpr int64_t kStagedFloats = 4096;
  float staged[kStagedFloats];
  const bool direct = product.dtype() == DType::kFloat32 && product.a.columnStride == 1;
  const bool dots = product.b.rowStride == 1;
  const int64_t depthStep = direct || product.rows == 1 ? kStagedFloats : kStagedFloats / kFewRows;
  // The hardware prefetcher keeps up with plain reads, but not with those that arithmetic delays.
  const bool fetchAhead = product.rows > 1 || product.dtype() != DType::kFloat32;

  for (int64_t k = begin; k < end; k += depthStep) {
    const int64_t depth = std::min(depthStep, end - k);
    Matrix a = product.a.from(0, k);
    if (!direct) {
      loops.copyMatrix(staged, depth, a, product.rows, depth);
      a = {staged, DType::kFloat32, depth, 1};
    }
    // Every row of `a` uses a few lines of `b` in turn, so that those come from memory only once.
    const int64_t lines = dots ? product.columns : depth;
    const int64_t step = product.rows == 1 ? lines : kStreams;
    for (int64_t at = 0; at < lines; at += step) {
      const int64_t count = std::min(step, lines - at);
      for (int64_t row = 0; row < product.rows; ++row) {
        float* out = sums + row * stride;
        const auto* x = static_cast<const float*>(a.from(row, 0).data);
        if (dots) {
          loops.dotColumns(out + at, x, product.b.from(k, at), depth, count, fetchAhead);
        } else {
          loops.combineRows(out, x + at, product.b.from(k + at, 0), count, product.columns,
                            fetchAhead);
        }
      }
    }
  }
}

}  // namespace

void multiplyFewRows(const Loops& loops, const Product& product) {
  const int64_t width = roundUp(std::min<int64_t>(product.columns, 4096), kMaxLanes);
  const Scratch sums(product.rows * width);
  for (int64_t column = 0; column < product.columns; column += width) {
    const Product block = product.block(0, column, product.rows, width);
    startSums(loops, block, sums.data(), width);
    addTerms(loops, block, 0, block.depth, sums.data(), width);
    block.store(sums.data(), width);
  }
}

// The slices depend on the shape alone, so the sums are the same on any number of threads.
void multiplyFewRowsByDepth(const Loops& loops, const Product& product) {
  constexpr int64_t kMostSlices = 32;
  const int64_t depth = roundUp(divideUp(product.depth, kMostSlices), 64);
  const int64_t slices = divideUp(product.depth, depth);
  const int64_t stride = roundUp(product.columns, kMaxLanes);
  const int64_t size = product.rows * stride;
  const Scratch partial(slices * size);

  parallelFor(slices, 1, [&](int64_t begin, int64_t end) {
    for (int64_t slice = begin; slice < end; ++slice) {
      float* sums = partial.data() + slice * size;
      std::fill_n(sums, size, 0.0F);
      if (slice == 0) startSums(loops, product, sums, stride);
      addTerms(loops, product, slice * depth, std::min((slice + 1) * depth, product.depth), sums,
               stride);
    }
  });
  float* total = partial.data();
  for (int64_t slice = 1; slice < slices; ++slice) {
    loops.map[kFunctionAdd](total, total, total + slice * size, size);
  }
  product.store(total, stride);
}

}  // namespace md::cpu
