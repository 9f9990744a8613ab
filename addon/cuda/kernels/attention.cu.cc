// Attention for many queries, as in FlashAttention. A block streams tiles of keys past its tile of
// queries, and rescales its sums whenever a maximum rises, so no score leaves the multiprocessor.
#include "cuda/kernels/attention.h"

namespace md::cuda {

// The side of a tile, in queries, keys or columns. A thread computes 4 by 4 of it.
constexpr int kTile = 64;

// The tiles of its result that a block keeps in registers. Wider values take further blocks.
constexpr int kResultTiles = 2;

MD_HOST_DEVICE inline int64_t columnGroups(const AttentionParameters& p) {
  return divideUp(p.width, int64_t{kResultTiles} * kTile);
}

MD_HOST_DEVICE inline int64_t attentionBlocks(const AttentionParameters& p) {
  return divideUp(p.queries, kTile) * p.batch * p.keyHeads * p.group * columnGroups(p);
}

#ifdef __CUDACC__

constexpr int kRowThreads = kTile / kVectorWidth;
constexpr int kThreadRows = kTile * kRowThreads / kBlockThreads;

// The extra vector puts neighbouring rows in different banks.
using Tile = Vector<float>[kTile][kRowThreads + 1];
using ThreadTile = float[kThreadRows][kVectorWidth];

__device__ inline int threadRow(int i) {
  return threadIdx.x / kRowThreads * kThreadRows + i;
}

__device__ inline int threadColumn() {
  return threadIdx.x % kRowThreads;
}

// The threads that share a query are half a warp.
template <typename Combine>
__device__ float reduceRow(float value, Combine combine) {
#pragma unroll
  for (int distance = kRowThreads / 2; distance > 0; distance /= 2) {
    value = combine(value, exchange(value, distance));
  }
  return value;
}

// Loads the tile at `offset`, of which `rows` and `columns` are left, and pads it with zeros.
__device__ inline void loadTile(Tile& tile, const HeadMatrices& in, int64_t offset, int64_t rows,
                                int64_t columns) {
  const int column = threadColumn() * kVectorWidth;
  const int count = vectorCount(columns - column);
  RawVector raw[kThreadRows];
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i) {
    const int64_t at = offset + threadRow(i) * in.strides[3] + column * in.strides[4];
    raw[i] = fetchColumns(in, at, threadRow(i) < rows ? count : 0);
  }
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i) {
    tile[threadRow(i)][threadColumn()] = decodeVector(raw[i], in.dtype);
  }
}

// How many vectors of a tile's side hold any of the `left` elements.
__device__ inline int vectorsInTile(int64_t left) {
  return left < kTile ? static_cast<int>(divideUp(left, kVectorWidth)) : kRowThreads;
}

// A thread's keys are kRowThreads apart, so that a warp reads them without bank conflicts.
__device__ inline int threadKey(int j) {
  return threadColumn() + j * kRowThreads;
}

// products += queries keys^T.
__device__ inline void addProducts(ThreadTile& products, const Tile& queries, const Tile& keys,
                                   int vectors) {
#pragma unroll 2
  for (int v = 0; v < vectors; ++v) {
    Vector<float> key[kVectorWidth];
#pragma unroll
    for (int j = 0; j < kVectorWidth; ++j)
      key[j] = keys[threadKey(j)][v];
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) {
      const Vector<float> query = queries[threadRow(i)][v];
#pragma unroll
      for (int j = 0; j < kVectorWidth; ++j) {
#pragma unroll
        for (int k = 0; k < kVectorWidth; ++k)
          products[i][j] += query.values[k] * key[j].values[k];
      }
    }
  }
}

// mixed += weights values.
__device__ inline void addValues(ThreadTile& mixed, const Tile& weights, const Tile& values,
                                 int vectors) {
#pragma unroll 2
  for (int v = 0; v < vectors; ++v) {
    Vector<float> value[kVectorWidth];
#pragma unroll
    for (int k = 0; k < kVectorWidth; ++k)
      value[k] = values[v * kVectorWidth + k][threadColumn()];
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) {
      const Vector<float> weight = weights[threadRow(i)][v];
#pragma unroll
      for (int j = 0; j < kVectorWidth; ++j) {
#pragma unroll
        for (int k = 0; k < kVectorWidth; ++k)
          mixed[i][j] += weight.values[k] * value[k].values[j];
      }
    }
  }
}

// One block's work. Its two tiles of shared memory hold queries and keys, then weights and values.
class QueryTile {
 public:
  __device__ QueryTile(const AttentionParameters& p, int64_t block, Tile& left, Tile& right)
      : p_(p), left_(left), right_(right) {
    firstColumn_ = block % columnGroups(p) * kResultTiles * kTile;
    block /= columnGroups(p);
    head_.member = block % p.group;
    block /= p.group;
    head_.keyHead = block % p.keyHeads;
    block /= p.keyHeads;
    head_.batch = block % p.batch;
    // The last queries come first: under a causal mask they take longest.
    firstQuery_ = (divideUp(p.queries, kTile) - 1 - block / p.batch) * kTile;
#pragma unroll
    for (float& largest : largest_)
      largest = kLowestScore;
  }

  __device__ void run() {
    const int64_t seen = keysSeenBy(p_, min(firstQuery_ + kTile, p_.queries) - 1);
#pragma unroll 1
    for (int64_t firstKey = 0; firstKey < seen; firstKey += kTile) {
      ThreadTile products = {};
      multiplyKeys(products, firstKey, seen - firstKey);
      __syncthreads();
      writeWeights(products, firstKey);
      mixValues(firstKey, seen - firstKey);
    }
    finish();
  }

 private:
  __device__ void multiplyKeys(ThreadTile& products, int64_t firstKey, int64_t keys) {
#pragma unroll 1
    for (int64_t column = 0; column < p_.size; column += kTile) {
      const int64_t columns = p_.size - column;
      __syncthreads();
      loadTile(left_, p_.query, head_.offset(p_.query, firstQuery_, column),
               p_.queries - firstQuery_, columns);
      loadTile(right_, p_.key, head_.offset(p_.key, firstKey, column), keys, columns);
      __syncthreads();
      addProducts(products, left_, right_, vectorsInTile(columns));
    }
  }

  __device__ void writeWeights(const ThreadTile& products, int64_t firstKey) {
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) {
      const int64_t query = firstQuery_ + threadRow(i);
      const int64_t seen = query < p_.queries ? keysSeenBy(p_, query) : 0;
      float scores[kVectorWidth];
      float largest = largest_[i];
#pragma unroll
      for (int j = 0; j < kVectorWidth; ++j) {
        const int64_t key = firstKey + threadKey(j);
        scores[j] = key < seen ? scoreOf(p_, head_, query, key, products[i][j]) : -INFINITY;
        largest = fmaxf(largest, scores[j]);
      }
      largest = reduceRow(largest, Larger{});
      rescale(i, largest);
#pragma unroll
      for (int j = 0; j < kVectorWidth; ++j) {
        const float weight = __expf(scores[j] - largest);
        total_[i] += weight;
        left_[threadRow(i)][threadKey(j) / kVectorWidth].values[threadKey(j) % kVectorWidth] =
            weight;
      }
    }
  }

  // Makes a query's sums relative to a new largest score.
  __device__ void rescale(int i, float largest) {
    const float keep = __expf(largest_[i] - largest);
    largest_[i] = largest;
    total_[i] *= keep;
#pragma unroll
    for (ThreadTile& mixed : mixed_) {
#pragma unroll
      for (float& sum : mixed[i])
        sum *= keep;
    }
  }

  __device__ void mixValues(int64_t firstKey, int64_t keys) {
#pragma unroll
    for (int t = 0; t < kResultTiles; ++t) {
      const int64_t column = firstColumn_ + t * kTile;
      if (column >= p_.width) break;
      if (t > 0) __syncthreads();
      loadTile(right_, p_.value, head_.offset(p_.value, firstKey, column), keys, p_.width - column);
      __syncthreads();
      addValues(mixed_[t], left_, right_, vectorsInTile(keys));
    }
  }

  __device__ void finish() const {
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) {
      const int64_t query = firstQuery_ + threadRow(i);
      const float total = reduceRow(total_[i], Plus{});
#pragma unroll
      for (int t = 0; t < kResultTiles; ++t) {
#pragma unroll
        for (int j = 0; j < kVectorWidth; ++j) {
          const int64_t column = firstColumn_ + t * kTile + threadColumn() * kVectorWidth + j;
          if (query >= p_.queries || column >= p_.width) continue;
          storeResult(p_, head_.offset(p_.out, query, column), mixed_[t][i][j], total);
        }
      }
    }
  }

  const AttentionParameters& p_;
  Tile& left_;
  Tile& right_;
  Head head_;
  int64_t firstQuery_;
  int64_t firstColumn_;
  float largest_[kThreadRows];
  float total_[kThreadRows] = {};  // Of this thread's keys alone.
  ThreadTile mixed_[kResultTiles] = {};
};

// To fit two blocks in a multiprocessor, the assembler would spill registers for sm_120.
MD_KERNEL(kBlockThreads, 1) attention(const AttentionParameters p) {
  __shared__ Tile left;
  __shared__ Tile right;
#pragma unroll 1
  for (int64_t block = blockIdx.x; block < attentionBlocks(p); block += gridDim.x) {
    QueryTile(p, block, left, right).run();
  }
}

#else

MD_DECLARE_PTX(attention)

namespace {

HeadMatrices matricesOf(const Operand& operand) {
  if (!isView(operand)) return {};
  const int64_t* strides = operand.strides;
  // Keys and values are the same for each member of a group.
  const int64_t member = operand.rank == 5 ? strides[2] : 0;
  const int64_t* matrix = strides + operand.rank - 2;
  return {operand.data, {strides[0], strides[1], member, matrix[0], matrix[1]}, operand.dtype};
}

void queueAttention(ComputeContext& context, const Launch& launch) {
  const Operand* operands = launch.operands;
  AttentionParameters p{};
  p.out = matricesOf(operands[0]);
  p.query = matricesOf(operands[1]);
  p.key = matricesOf(operands[2]);
  p.value = matricesOf(operands[3]);
  p.mask = matricesOf(operands[4]);
  p.bias = matricesOf(operands[5]);
  p.batch = operands[0].shape[0];
  p.keyHeads = operands[0].shape[1];
  p.group = operands[0].shape[2];
  p.queries = operands[0].shape[3];
  p.width = operands[0].shape[4];
  p.keys = operands[2].shape[2];
  p.size = operands[2].shape[3];
  p.scale = static_cast<float>(launch.scalars[0]);
  p.causal = launch.scalars[1] != 0;
  if (tryQueueSplitAttention(context, p)) return;
  queue(context, {ptx::attention, "attention"}, {attentionBlocks(p), kBlockThreads}, p);
}

const bool kHasAttention = kernels.add({Kernel::kAttention}, queueAttention);

}  // namespace

#endif

}  // namespace md::cuda
