// Tiled matrix products, for any strides. Operands pass through shared memory, and each thread
// keeps a square of results in registers.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/matmul_parameters.h"
#include "cuda/kernels/threads.cuh"

namespace md::cuda {

// Extent rows of `a`, or columns of `b`, by Depth. The padding spreads a column over the banks.
template <typename T, int Extent, int Depth>
struct Panel {
  Run<T, kRunLength> runs[Depth][Extent / kRunLength + 1];
};

// A thread's share in moving one factor, a panel at a time, to registers and on to shared memory.
template <typename T, int Extent, int Depth, int Threads>
class PanelLoader {
 public:
  // `start` is the offset of the first panel, of which `extent` rows or columns exist.
  __device__ PanelLoader(const Factor& factor, int64_t start, int64_t extent)
      : data_(factor.data), extent_(extent < Extent ? extent : Extent) {
    // Neighbouring threads follow whichever direction is closer in memory.
    const bool alongDepth = factor.depthStride <= factor.outerStride;
    outer_ = alongDepth ? threadIdx.x / Depth : threadIdx.x % Extent;
    depth_ = alongDepth ? threadIdx.x % Depth : threadIdx.x / Extent;
    outerStep_ = alongDepth ? Threads / Depth : 0;
    depthStep_ = alongDepth ? 0 : Threads / Extent;
    offset_ = start + outer_ * factor.outerStride + depth_ * factor.depthStride;
    offsetStep_ = outerStep_ * factor.outerStride + depthStep_ * factor.depthStride;
    panelStep_ = Depth * factor.depthStride;
  }

  // Reads the next panel. What lies beyond the matrix counts as zero.
  __device__ void fetch(DType dtype, int64_t depthLeft) {
    const int depth = depthLeft < Depth ? depthLeft : Depth;
    if constexpr (std::is_same_v<T, float>) {
      withFloatType(dtype, [&](auto stored) { fetchAs<decltype(stored)>(depth); });
    } else if (dtype == DType::kInt32) {
      fetchAs<int32_t>(depth);
    } else {
      fetchAs<int64_t>(depth);
    }
    offset_ += panelStep_;
  }

  __device__ void publish(Panel<T, Extent, Depth>& panel) const {
    constexpr int kPitch = sizeof(panel.runs[0]) / sizeof(T);
    T* first = reinterpret_cast<T*>(&panel) + depth_ * kPitch + outer_;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      first[i * (depthStep_ * kPitch + outerStep_)] = values_[i];
    }
  }

 private:
  static_assert(Threads % Depth == 0 && Threads % Extent == 0 && Extent * Depth % Threads == 0);
  static constexpr int kCount = Extent * Depth / Threads;

  template <typename Stored>
  __device__ void fetchAs(int depth) {
    const Stored* source = static_cast<const Stored*>(data_) + offset_;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const bool inside = outer_ + i * outerStep_ < extent_ && depth_ + i * depthStep_ < depth;
      values_[i] = inside ? decode<T>(*source) : T{0};
      source += offsetStep_;
    }
  }

  const void* data_;
  int extent_;
  int outer_;
  int depth_;
  int outerStep_;
  int depthStep_;
  int64_t offset_;
  int64_t offsetStep_;
  int64_t panelStep_;
  T values_[kCount];
};

// A thread's results. Its runs are spread over the tile, so that a warp reads adjacent ones.
template <typename T, typename Tile>
class Square {
 public:
  __device__ void accumulate(const Panel<T, Tile::kRows, Tile::kDepth>& a,
                             const Panel<T, Tile::kColumns, Tile::kDepth>& b) {
#pragma unroll 8
    for (int depth = 0; depth < Tile::kDepth; ++depth) {
      Run<T, kRunLength> rows[kRuns];
      Run<T, kRunLength> columns[kRuns];
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        rows[run] = a.runs[depth][rowRun(run)];
        columns[run] = b.runs[depth][columnRun(run)];
      }
#pragma unroll
      for (int i = 0; i < Tile::kSide; ++i) {
#pragma unroll
        for (int j = 0; j < Tile::kSide; ++j) {
          const T product = rows[i / kRunLength].values[i % kRunLength] *
                            columns[j / kRunLength].values[j % kRunLength];
          sums_[i][j] += product;
        }
      }
    }
  }

  __device__ void write(const MatmulParameters& p, int64_t batch, int64_t firstRow,
                        int64_t firstColumn) {
#pragma unroll 1
    for (int i = 0; i < Tile::kSide; ++i) {
      const int64_t row = firstRow + rowRun(i / kRunLength) * kRunLength + i % kRunLength;
      if (row >= p.m) return;
#pragma unroll
      for (int j = 0; j < Tile::kSide; ++j) {
        const int64_t column =
            firstColumn + columnRun(j / kRunLength) * kRunLength + j % kRunLength;
        if (column >= p.n) continue;
        const T bias = p.bias ? load<T>(p.bias, p.dtype, column) : T{0};
        store(p.out, p.dtype, (batch * p.m + row) * p.n + column, sums_[0][j] + bias);
      }
      shiftRowsUp();
    }
  }

 private:
  static constexpr int kRuns = Tile::kSide / kRunLength;
  static constexpr int kThreadsDown = Tile::kRows / Tile::kSide;
  static constexpr int kThreadsAcross = Tile::kColumns / Tile::kSide;

  __device__ static int rowRun(int run) {
    return run * kThreadsDown + threadIdx.x / kThreadsAcross;
  }

  __device__ static int columnRun(int run) {
    return run * kThreadsAcross + threadIdx.x % kThreadsAcross;
  }

  // Registers cannot be indexed, and unrolling `write` would multiply the size of the PTX.
  __device__ void shiftRowsUp() {
#pragma unroll
    for (int i = 1; i < Tile::kSide; ++i) {
#pragma unroll
      for (int j = 0; j < Tile::kSide; ++j) {
        sums_[i - 1][j] = sums_[i][j];
      }
    }
  }

  T sums_[Tile::kSide][Tile::kSide] = {};
};

template <typename T, typename Tile>
__device__ void multiplyTiles(const MatmulParameters& p) {
  __shared__ Panel<T, Tile::kRows, Tile::kDepth> aPanel;
  __shared__ Panel<T, Tile::kColumns, Tile::kDepth> bPanel;

  const uint64_t down = divideUp(p.m, Tile::kRows);
  const uint64_t across = divideUp(p.n, Tile::kColumns);
  for (uint64_t tile = blockIdx.x; tile < p.batches.count * down * across; tile += gridDim.x) {
    const int64_t column = tile % across * Tile::kColumns;
    const int64_t row = tile / across % down * Tile::kRows;
    const int64_t batch = tile / across / down;
    const Offsets<2> start = locate(p.batches, batch);

    PanelLoader<T, Tile::kRows, Tile::kDepth, Tile::kThreads> a(
        p.a, start.of[0] + row * p.a.outerStride, p.m - row);
    PanelLoader<T, Tile::kColumns, Tile::kDepth, Tile::kThreads> b(
        p.b, start.of[1] + column * p.b.outerStride, p.n - column);
    Square<T, Tile> square;

    // Each round fetches a panel while it multiplies the one before, so there is one round more.
    for (int64_t depth = 0;; depth += Tile::kDepth) {
      const bool more = depth < p.k;
      if (more) {
        a.fetch(p.dtype, p.k - depth);
        b.fetch(p.dtype, p.k - depth);
      }
      if (depth > 0) square.accumulate(aPanel, bPanel);
      if (!more) break;
      __syncthreads();  // Nobody still reads the last panels, of this tile or the one before.
      a.publish(aPanel);
      b.publish(bPanel);
      __syncthreads();
    }
    square.write(p, batch, row, column);
  }
}

MD_KERNEL(FlatTile::kThreads) matmulFlat(const MatmulParameters p) {
  multiplyTiles<float, FlatTile>(p);
}

MD_KERNEL(SmallTile::kThreads) matmulSmall(const MatmulParameters p) {
  multiplyTiles<float, SmallTile>(p);
}

MD_KERNEL(LargeTile::kThreads) matmulLarge(const MatmulParameters p) {
  multiplyTiles<float, LargeTile>(p);
}

// Unsigned, so that overflow wraps. The low half of a result is also right for int32.
MD_KERNEL(SmallTile::kThreads) matmulInteger(const MatmulParameters p) {
  multiplyTiles<uint64_t, SmallTile>(p);
}

}  // namespace md::cuda
