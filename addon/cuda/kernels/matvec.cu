// Products with only a few rows, as in generating one token at a time. They are bound by reading
// `b`, so there is one kernel for each way in which it can lie in memory.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/matmul_parameters.h"
#include "cuda/kernels/threads.cuh"

namespace md::cuda {

constexpr int kWarps = kMatvecThreads / kWarpSize;

// A block's work: one row of `a` times up to kMatvecColumns columns of `b`.
struct Strip {
  int64_t aOffset;
  int64_t bOffset;  // Of column 0.
  int64_t outOffset;
  int64_t firstColumn;

  __device__ static uint64_t count(const MatmulParameters& p) {
    return p.batches.count * divideUp(p.n, kMatvecColumns) * p.m;
  }

  // Consecutive strips share their columns, so that all but one find them in the cache.
  __device__ static Strip at(const MatmulParameters& p, uint64_t position) {
    const uint64_t across = divideUp(p.n, kMatvecColumns);
    const int64_t row = position % p.m;
    const int64_t column = position / p.m % across * kMatvecColumns;
    const int64_t batch = position / p.m / across;
    const Offsets<2> start = locate(p.batches, batch);
    return {start.of[0] + row * p.a.outerStride, start.of[1], (batch * p.m + row) * p.n, column};
  }

  __device__ void write(const MatmulParameters& p, int64_t column, float sum) const {
    const float bias = p.bias ? load<float>(p.bias, p.dtype, column) : 0.0F;
    store(p.out, p.dtype, outOffset + column, sum + bias);
  }
};

// A thread's part of the products with Count columns: depths `first`, `first + Step` and so on.
// Columns beyond the matrix read its last one instead.
template <int Count, int Step>
__device__ void addProducts(const MatmulParameters& p, const Strip& strip, int64_t column,
                            int first, float (&sums)[Count]) {
  withFloatType(p.dtype, [&](auto stored) {
    using Stored = decltype(stored);
    const Stored* a = static_cast<const Stored*>(p.a.data) + strip.aOffset;
    a += first * p.a.depthStride;
    const Stored* b[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const int64_t source = column + i < p.n ? column + i : p.n - 1;
      b[i] = static_cast<const Stored*>(p.b.data) + strip.bOffset;
      b[i] += source * p.b.outerStride + first * p.b.depthStride;
    }
#pragma unroll 4
    for (int64_t depth = first; depth < p.k; depth += Step) {
      const float factor = decode<float>(*a);
      a += Step * p.a.depthStride;
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        sums[i] += factor * decode<float>(*b[i]);
        b[i] += Step * p.b.depthStride;
      }
    }
  });
}

// For a `b` whose columns are contiguous, like a linear layer's weight: lanes run along the depth.
MD_KERNEL(kMatvecThreads) matvecAlongDepth(const MatmulParameters p) {
  constexpr int kCount = kMatvecColumns / kWarps;
  for (uint64_t position = blockIdx.x; position < Strip::count(p); position += gridDim.x) {
    const Strip strip = Strip::at(p, position);
    const int64_t column = strip.firstColumn + warpIndex() * kCount;
    if (column >= p.n) continue;  // The whole warp.

    float sums[kCount] = {};
    addProducts<kCount, kWarpSize>(p, strip, column, laneIndex(), sums);
    float own = 0.0F;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float total = reduceWarp(sums[i], Plus{});
      if (laneIndex() == i) own = total;
    }
    if (laneIndex() < kCount && column + laneIndex() < p.n) {
      strip.write(p, column + laneIndex(), own);
    }
  }
}

// For a `b` whose rows are contiguous: lanes run along the columns, and warps share the depth.
MD_KERNEL(kMatvecThreads) matvecAlongColumns(const MatmulParameters p) {
  static_assert(kMatvecColumns == kWarpSize);
  __shared__ float partials[kWarps][kWarpSize];
  for (uint64_t position = blockIdx.x; position < Strip::count(p); position += gridDim.x) {
    const Strip strip = Strip::at(p, position);
    const int64_t column = strip.firstColumn + laneIndex();

    float sums[1] = {};
    addProducts<1, kWarps>(p, strip, column, warpIndex(), sums);
    __syncthreads();  // The strip before has been written.
    partials[warpIndex()][laneIndex()] = sums[0];
    __syncthreads();
    if (warpIndex() == 0 && column < p.n) {
      float total = 0.0F;
      for (int warp = 0; warp < kWarps; ++warp) {
        total += partials[warp][laneIndex()];
      }
      strip.write(p, column, total);
    }
  }
}

}  // namespace md::cuda
