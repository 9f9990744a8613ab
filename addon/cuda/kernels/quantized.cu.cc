// Packing and unpacking weights, and products with packed ones, which are computed in float32.
#include "cuda/kernels/common.h"
#include "kernels/quantization.h"

namespace md::cuda {

struct PackingParameters {
  void* out;
  const void* in;
  int64_t blocks;
  DType dtype;
  int bits;
};

struct QuantizedMatmulParameters {
  void* out;
  const void* a;
  const uint8_t* weight;
  const void* bias;
  int64_t m;
  int64_t n;
  int64_t k;
  DType dtype;
  int bits;
};

// The threads that share a block of codes, each of which takes a vector of it.
constexpr int kThreadsPerBlockOfCodes = kBlockValues / kVectorWidth;

// In the tiled product, a thread computes a square of kVectorWidth results each way.
constexpr int kTileSize = 64;
constexpr int kTileThreads = kTileSize / kVectorWidth;
static_assert(kTileThreads * kTileThreads == kBlockThreads);

#ifdef __CUDACC__

// The vector of values that starts at `position`, counted through all the blocks at `packed`.
__device__ inline Vector<float> unpackVector(const uint8_t* packed, int bits, uint64_t position) {
  const uint8_t* block = packed + position / kBlockValues * blockBytes(bits);
  const int index = position % kBlockValues;
  const float scale = decode<float>(scaleOf(block));

  // Blocks are aligned to two bytes only.
  constexpr int kHalf = kBlockValues / 2;
  const uint8_t* first = block + kScaleBytes + (bits == 8 ? index : index % kHalf);
  const auto* pairs = reinterpret_cast<const uint16_t*>(first);
  const uint32_t bytes = pairs[0] | uint32_t{pairs[1]} << 16;

  Vector<float> values;
#pragma unroll
  for (int i = 0; i < kVectorWidth; ++i) {
    const uint32_t byte = bytes >> (8 * i);
    const int nibble = static_cast<int>(byte >> (index / kHalf * 4) & 15) - kNibbleOffset;
    values.values[i] = scale * (bits == 8 ? static_cast<int8_t>(byte) : nibble);
  }
  return values;
}

MD_KERNEL(kBlockThreads) quantize(const PackingParameters p) {
  forEachPosition(p.blocks, [&](uint64_t block) {
    float values[kBlockValues];
    withFloatType(p.dtype, [&](auto stored) {
      const auto* in = static_cast<const decltype(stored)*>(p.in) + block * kBlockValues;
#pragma unroll 1
      for (int i = 0; i < kBlockValues; ++i) {
        values[i] = widen(in[i]);
      }
    });
    uint8_t* out = static_cast<uint8_t*>(p.out) + block * blockBytes(p.bits);
    if (p.bits == 8) {
      quantizeBlock<8>(out, values);
    } else {
      quantizeBlock<4>(out, values);
    }
  });
}

MD_KERNEL(kBlockThreads) dequantize(const PackingParameters p) {
  forEachPosition(p.blocks * kThreadsPerBlockOfCodes, [&](uint64_t vector) {
    const uint64_t position = vector * kVectorWidth;
    const auto values = unpackVector(static_cast<const uint8_t*>(p.in), p.bits, position);
    storeVector(p.out, p.dtype, position, kVectorWidth, values);
  });
}

// For a few rows. A warp computes one result, and neighbouring warps share a row of the weight.
MD_KERNEL(kBlockThreads) quantizedMatvec(const QuantizedMatmulParameters p) {
  forEachPosition(p.m * p.n * kWarpSize, [&](uint64_t thread) {
    const int64_t row = thread / kWarpSize % p.m;
    const int64_t column = thread / kWarpSize / p.m;
    float share = 0.0F;
#pragma unroll 2
    for (int64_t at = laneIndex() * kVectorWidth; at < p.k; at += kWarpSize * kVectorWidth) {
      const Vector<float> weights = unpackVector(p.weight, p.bits, column * p.k + at);
      const Vector<float> inputs = loadVector(p.a, p.dtype, row * p.k + at, kVectorWidth);
#pragma unroll
      for (int i = 0; i < kVectorWidth; ++i) {
        share += weights.values[i] * inputs.values[i];
      }
    }
    const float sum = reduceWarp(share, Plus{});
    if (laneIndex() != 0) return;
    const float bias = p.bias ? load<float>(p.bias, p.dtype, column) : 0.0F;
    store(p.out, p.dtype, row * p.n + column, sum + bias);
  });
}

// One block's depth of a tile's rows, transposed. The padding spreads stores over the banks.
using TileSlice = Vector<float>[kBlockValues][kTileThreads + 1];

// Fills a slice with fetch(row, depth) for the first `rows` rows, and with zeros beyond.
template <typename Fetch>
__device__ void stage(TileSlice& slice, int64_t rows, Fetch fetch) {
  const int depth = threadIdx.x % kThreadsPerBlockOfCodes * kVectorWidth;
#pragma unroll 1
  for (int row = threadIdx.x / kThreadsPerBlockOfCodes; row < kTileSize;
       row += kBlockThreads / kThreadsPerBlockOfCodes) {
    const Vector<float> vector = row < rows ? fetch(row, depth) : Vector<float>{};
#pragma unroll
    for (int i = 0; i < kVectorWidth; ++i) {
      slice[depth + i][row / kVectorWidth].values[row % kVectorWidth] = vector.values[i];
    }
  }
}

// For many rows. The weight is unpacked into shared memory, a block's depth at a time.
MD_KERNEL(kBlockThreads) quantizedMatmul(const QuantizedMatmulParameters p) {
  __shared__ TileSlice inputs;
  __shared__ TileSlice weights;
  const int down = threadIdx.x / kTileThreads;
  const int across = threadIdx.x % kTileThreads;
  const int64_t tilesDown = divideUp(p.m, kTileSize);

#pragma unroll 1
  for (int64_t tile = blockIdx.x; tile < tilesDown * divideUp(p.n, kTileSize); tile += gridDim.x) {
    const int64_t top = tile % tilesDown * kTileSize;
    const int64_t left = tile / tilesDown * kTileSize;
    const int64_t row = top + down * kVectorWidth;
    const int64_t column = left + across * kVectorWidth;
    const int count = vectorCount(p.n - column);

    const Vector<float> bias =
        p.bias ? loadVector(p.bias, p.dtype, column, count) : Vector<float>{};
    Vector<float> sums[kVectorWidth] = {bias, bias, bias, bias};
#pragma unroll 1
    for (int64_t start = 0; start < p.k; start += kBlockValues) {
      __syncthreads();  // The slices before have been read.
      stage(inputs, p.m - top, [&](int line, int depth) {
        return loadVector(p.a, p.dtype, (top + line) * p.k + start + depth, kVectorWidth);
      });
      stage(weights, p.n - left, [&](int line, int depth) {
        return unpackVector(p.weight, p.bits, (left + line) * p.k + start + depth);
      });
      __syncthreads();
      if (row >= p.m) continue;
#pragma unroll 4
      for (int depth = 0; depth < kBlockValues; ++depth) {
        const Vector<float> x = inputs[depth][down];
        const Vector<float> w = weights[depth][across];
#pragma unroll
        for (int i = 0; i < kVectorWidth * kVectorWidth; ++i) {
          sums[i / kVectorWidth].values[i % kVectorWidth] +=
              x.values[i / kVectorWidth] * w.values[i % kVectorWidth];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kVectorWidth; ++i) {
      if (row + i < p.m) storeVector(p.out, p.dtype, (row + i) * p.n + column, count, sums[i]);
    }
  }
}

#else

MD_DECLARE_PTX(quantized)

namespace {

void queuePacking(ComputeContext& context, const Launch& launch) {
  const bool packs = launch.kernel == Kernel::kQuantize;
  const Operand& values = launch.operands[packs ? 1 : 0];
  PackingParameters p{};
  p.out = launch.operands[0].data;
  p.in = launch.operands[1].data;
  p.blocks = elementCount(values) / kBlockValues;
  p.dtype = values.dtype;
  p.bits = static_cast<int>(launch.scalars[0]);
  const int64_t threads = packs ? p.blocks : p.blocks * kThreadsPerBlockOfCodes;
  queue(context, {ptx::quantized, packs ? "quantize" : "dequantize"}, coverThreads(threads), p);
}

void queueQuantizedMatmul(ComputeContext& context, const Launch& launch) {
  constexpr int64_t kMatvecRows = 8;
  const Operand* operands = launch.operands;
  QuantizedMatmulParameters p{};
  p.out = operands[0].data;
  p.a = operands[1].data;
  p.weight = static_cast<const uint8_t*>(operands[2].data);
  p.bias = operands[3].data;
  p.m = operands[0].shape[0];
  p.n = operands[0].shape[1];
  p.k = operands[1].shape[1];
  p.dtype = operands[0].dtype;
  p.bits = static_cast<int>(launch.scalars[0]);

  if (p.m <= kMatvecRows) {
    queue(context, {ptx::quantized, "quantizedMatvec"}, coverThreads(p.m * p.n * kWarpSize), p);
  } else {
    const int64_t tiles = divideUp(p.m, kTileSize) * divideUp(p.n, kTileSize);
    queue(context, {ptx::quantized, "quantizedMatmul"}, {tiles, kBlockThreads}, p);
  }
}

const bool kHasPacking = kernels.add({Kernel::kQuantize, Kernel::kDequantize}, queuePacking);
const bool kHasQuantizedMatmul = kernels.add({Kernel::kQuantizedMatmul}, queueQuantizedMatmul);

}  // namespace

#endif

}  // namespace md::cuda
