// Softmax and layer norm. Each reads its row three times; all but the first come from the cache.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/reduce_parameters.h"
#include "cuda/kernels/threads.cuh"

namespace md::cuda {

// Calls visit(column, value) for this thread's share of a row.
template <typename Visit>
__device__ void forEachColumn(const RowParameters& p, int64_t row, Visit visit) {
#pragma unroll 1
  for (int64_t column = threadIdx.x; column < p.columns; column += blockDim.x) {
    visit(column, load<float>(p.in, p.dtype, row * p.columns + column));
  }
}

template <typename Term>
__device__ float sumRow(const RowParameters& p, int64_t row, Term term) {
  float sum = 0.0F;
  forEachColumn(p, row, [&](int64_t, float value) { sum += term(value); });
  return reduceBlock(sum, 0.0F, Plus{});
}

// It passes over NaN, which then reaches every result through the sum.
__device__ inline float largestInRow(const RowParameters& p, int64_t row) {
  float largest = -INFINITY;
  forEachColumn(p, row, [&](int64_t, float value) { largest = fmaxf(largest, value); });
  return reduceBlock(largest, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
}

MD_KERNEL(kMaxBlockThreads) softmax(const RowParameters p) {
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    const float largest = largestInRow(p, row);
    const float sum = sumRow(p, row, [&](float value) { return expf(value - largest); });
    forEachColumn(p, row, [&](int64_t column, float value) {
      store(p.out, p.dtype, row * p.columns + column, expf(value - largest) / sum);
    });
  }
}

MD_KERNEL(kMaxBlockThreads) logSoftmax(const RowParameters p) {
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    const float largest = largestInRow(p, row);
    const float logSum = logf(sumRow(p, row, [&](float value) { return expf(value - largest); }));
    forEachColumn(p, row, [&](int64_t column, float value) {
      store(p.out, p.dtype, row * p.columns + column, value - largest - logSum);
    });
  }
}

MD_KERNEL(kMaxBlockThreads) layerNorm(const RowParameters p) {
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    const float mean = sumRow(p, row, [](float value) { return value; }) / p.columns;
    // Taken about the mean: the mean of squares would cancel when the mean is large.
    const float spread =
        sumRow(p, row, [&](float value) { return (value - mean) * (value - mean); });
    const float scale = 1.0F / sqrtf(spread / p.columns + p.epsilon);
    forEachColumn(p, row, [&](int64_t column, float value) {
      const float weight = load<float>(p.weight, p.dtype, column);
      const float bias = load<float>(p.bias, p.dtype, column);
      store(p.out, p.dtype, row * p.columns + column, (value - mean) * scale * weight + bias);
    });
  }
}

}  // namespace md::cuda
