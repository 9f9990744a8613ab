// Attention for a few queries, such as a language model has for each token. Its time is that of
// reading the keys and values, so each thread takes a key, and heads that share the keys share a
// block. Many keys are split among blocks too, and a second kernel joins their softmaxes.
#include "cuda/kernels/attention.h"

namespace md::cuda {

// A row is one query of one head. A block computes this many, all of one key head.
constexpr int kSplitRows = 4;

// The most elements in a key or a value.
constexpr int kLongestHead = 256;

struct SplitAttentionParameters {
  AttentionParameters attention;
  // For each row and part: `width` weighted sums of the values, their total weight, and the largest
  // score. Null if there is one part.
  float* partials;
  int64_t parts;
  int64_t partKeys;

  MD_HOST_DEVICE int64_t rowsPerKeyHead() const { return attention.group * attention.queries; }
  MD_HOST_DEVICE int64_t rowGroups() const { return divideUp(rowsPerKeyHead(), kSplitRows); }
  MD_HOST_DEVICE int64_t keyHeads() const { return attention.batch * attention.keyHeads; }
  MD_HOST_DEVICE int64_t blocks() const { return keyHeads() * rowGroups() * parts; }
  MD_HOST_DEVICE int64_t rows() const { return keyHeads() * rowsPerKeyHead(); }
  MD_HOST_DEVICE int64_t partialFloats() const { return attention.width + 2; }
};

#ifdef __CUDACC__

struct Row {
  Head head;
  int64_t query;
};

__device__ inline Row rowAt(const AttentionParameters& p, int64_t row) {
  const int64_t head = row / p.queries;
  const int64_t keyHead = head / p.group;
  return {{keyHead / p.keyHeads, keyHead % p.keyHeads, head % p.group}, row % p.queries};
}

__device__ inline float* partialOf(const SplitAttentionParameters& p, int64_t row, int64_t part) {
  return p.partials + (row * p.parts + part) * p.partialFloats();
}

using RowValues = Vector<float, kSplitRows>;

struct SplitMemory {
  Row rows[kSplitRows];
  Vector<float> queries[kSplitRows][kLongestHead / kVectorWidth];
  RowValues weights[kBlockThreads];
  Vector<float> mixed[kBlockThreads];
};

// One block's work. For the scores a thread has a key. For the values it has a vector of columns,
// and every so many of the keys.
class KeyPart {
 public:
  __device__ KeyPart(const SplitAttentionParameters& split, int64_t block, SplitMemory& shared)
      : split_(split),
        p_(split.attention),
        shared_(shared),
        part_(block % split.parts),
        vectors_(static_cast<int>(divideUp(p_.width, kVectorWidth))) {
    const int64_t group = block / split.parts;
    const int64_t within = group % split.rowGroups() * kSplitRows;
    firstRow_ = group / split.rowGroups() * split.rowsPerKeyHead() + within;
    rows_ = static_cast<int>(min(int64_t{kSplitRows}, split.rowsPerKeyHead() - within));
#pragma unroll
    for (float& largest : largest_)
      largest = kLowestScore;
  }

  __device__ void run() {
    loadQueries();
    const int64_t end = min((part_ + 1) * split_.partKeys, p_.keys);
#pragma unroll 1
    for (int64_t first = part_ * split_.partKeys; first < end; first += kBlockThreads) {
      const int keys = static_cast<int>(min(int64_t{kBlockThreads}, end - first));
      writeWeights(first + threadIdx.x, threadIdx.x < keys);
      __syncthreads();
      mixValues(first, keys);
    }
#pragma unroll
    for (int r = 0; r < kSplitRows; ++r) {
      if (r < rows_) finish(r);
    }
  }

 private:
  __device__ void loadQueries() {
    constexpr int kRowVectors = kLongestHead / kVectorWidth;
    static_assert(kSplitRows * kRowVectors == kBlockThreads);
    const int r = threadIdx.x / kRowVectors;
    const int column = threadIdx.x % kRowVectors * kVectorWidth;
    // Rows that do not exist repeat the last, and are not stored.
    const Row row = rowAt(p_, firstRow_ + min(r, rows_ - 1));
    const RawVector raw = fetchColumns(p_.query, row.head.offset(p_.query, row.query, column),
                                       vectorCount(p_.size - column));
    __syncthreads();
    if (column == 0) shared_.rows[r] = row;
    shared_.queries[r][column / kVectorWidth] = decodeVector(raw, p_.query.dtype);
    __syncthreads();
  }

  __device__ RowValues multiplyKey(int64_t key) const {
    const int64_t start = shared_.rows[0].head.offset(p_.key, key);
    RowValues products = {};
#pragma unroll 4
    for (int column = 0; column < p_.size; column += kVectorWidth) {
      const RawVector raw =
          fetchColumns(p_.key, start + column * p_.key.strides[4], vectorCount(p_.size - column));
      const Vector<float> elements = decodeVector(raw, p_.key.dtype);
#pragma unroll
      for (int r = 0; r < kSplitRows; ++r) {
        const Vector<float> query = shared_.queries[r][column / kVectorWidth];
#pragma unroll
        for (int k = 0; k < kVectorWidth; ++k)
          products.values[r] += query.values[k] * elements.values[k];
      }
    }
    return products;
  }

  // The barriers of the reductions also keep it from overwriting weights that are still being read.
  __device__ void writeWeights(int64_t key, bool exists) {
    const RowValues products = exists ? multiplyKey(key) : RowValues{};
    RowValues weights = {};
#pragma unroll
    for (int r = 0; r < kSplitRows; ++r) {
      if (r >= rows_) break;
      const Row& row = shared_.rows[r];
      const bool isSeen = exists && key < keysSeenBy(p_, row.query);
      const float score =
          isSeen ? scoreOf(p_, row.head, row.query, key, products.values[r]) : -INFINITY;
      const float largest = reduceBlock(fmaxf(score, largest_[r]), kLowestScore, Larger{});
      const float keep = __expf(largest_[r] - largest);
      largest_[r] = largest;
      weights.values[r] = __expf(score - largest);
      total_[r] = total_[r] * keep + weights.values[r];
#pragma unroll
      for (float& sum : mixed_[r].values)
        sum *= keep;
    }
    shared_.weights[threadIdx.x] = weights;
  }

  // How many threads have the same vector of columns. A few may be left over.
  __device__ int keyThreads() const { return kBlockThreads / vectors_; }

  __device__ void mixValues(int64_t firstKey, int keys) {
    const int column = threadIdx.x % vectors_ * kVectorWidth;
    const int count = vectorCount(p_.width - column);
    const int64_t start = shared_.rows[0].head.offset(p_.value, firstKey, column);
    if (threadIdx.x / vectors_ >= keyThreads()) return;
#pragma unroll 4
    for (int key = threadIdx.x / vectors_; key < keys; key += keyThreads()) {
      const RawVector raw = fetchColumns(p_.value, start + key * p_.value.strides[3], count);
      const Vector<float> value = decodeVector(raw, p_.value.dtype);
      const RowValues weights = shared_.weights[key];
#pragma unroll
      for (int r = 0; r < kSplitRows; ++r) {
#pragma unroll
        for (int k = 0; k < kVectorWidth; ++k)
          mixed_[r].values[k] += weights.values[r] * value.values[k];
      }
    }
  }

  // Adds up the threads' sums for a row. Each of the first threads then writes one column.
  __device__ void finish(int r) const {
    const float total = reduceBlock(total_[r], 0.0F, Plus{});
    shared_.mixed[threadIdx.x] = mixed_[r];
    __syncthreads();
    const int column = threadIdx.x;
    if (column >= p_.width) return;
    float mixed = 0;
#pragma unroll 1
    for (int i = 0; i < keyThreads(); ++i) {
      mixed += shared_.mixed[i * vectors_ + column / kVectorWidth].values[column % kVectorWidth];
    }

    if (split_.partials == nullptr) {
      const Row& row = shared_.rows[r];
      storeResult(p_, row.head.offset(p_.out, row.query, column), mixed, total);
      return;
    }
    float* const partial = partialOf(split_, firstRow_ + r, part_);
    partial[column] = mixed;
    if (column > 0) return;
    partial[p_.width] = total;
    partial[p_.width + 1] = largest_[r];
  }

  const SplitAttentionParameters& split_;
  const AttentionParameters& p_;
  SplitMemory& shared_;
  const int64_t part_;
  const int vectors_;  // In a value.
  int64_t firstRow_;
  int rows_;
  float largest_[kSplitRows];
  float total_[kSplitRows] = {};  // Of this thread's keys alone, as are the sums.
  Vector<float> mixed_[kSplitRows] = {};
};

MD_KERNEL(kBlockThreads) splitAttention(const SplitAttentionParameters p) {
  __shared__ SplitMemory shared;
#pragma unroll 1
  for (int64_t block = blockIdx.x; block < p.blocks(); block += gridDim.x) {
    KeyPart(p, block, shared).run();
  }
}

// Each part counts by how its largest score compares with the largest of all.
MD_KERNEL(kBlockThreads) joinAttention(const SplitAttentionParameters p) {
  const int64_t width = p.attention.width;
  forEachPosition(p.rows() * width, [&](uint64_t position) {
    const int64_t number = position / width;
    const int64_t column = position - number * width;
    float largest = kLowestScore;
    for (int64_t part = 0; part < p.parts; ++part)
      largest = fmaxf(largest, partialOf(p, number, part)[width + 1]);

    float mixed = 0;
    float total = 0;
    for (int64_t part = 0; part < p.parts; ++part) {
      const float* partial = partialOf(p, number, part);
      const float share = __expf(partial[width + 1] - largest);
      mixed += share * partial[column];
      total += share * partial[width];
    }
    const Row row = rowAt(p.attention, number);
    storeResult(p.attention, row.head.offset(p.attention.out, row.query, column), mixed, total);
  });
}

#else

MD_DECLARE_PTX(attention_split)

bool tryQueueSplitAttention(ComputeContext& context, const AttentionParameters& attention) {
  constexpr int64_t kFewQueries = 8;
  const int64_t longest = std::max(attention.size, attention.width);
  if (attention.queries > kFewQueries || longest > kLongestHead) return false;

  SplitAttentionParameters p{attention, nullptr, 1, attention.keys};
  // A block takes a key for each thread in a step. Saving one step would not pay for the join.
  const int64_t steps = divideUp(attention.keys, kBlockThreads);
  const int64_t wanted = steps > 2 ? std::min(steps, partsToFillGpu(context, p.blocks())) : 1;
  const int64_t bytes = p.rows() * wanted * p.partialFloats() * int64_t{sizeof(float)};
  const std::unique_ptr<Scratch> partials = wanted > 1 ? tryAllocate(context, bytes) : nullptr;
  if (partials) {
    p.partials = asPointer<float>(partials->address());
    p.partKeys = divideUp(steps, wanted) * kBlockThreads;
    p.parts = divideUp(attention.keys, p.partKeys);
  }

  queue(context, {ptx::attention_split, "splitAttention"}, {p.blocks(), kBlockThreads}, p);
  if (partials) {
    const Grid grid = coverThreads(p.rows() * attention.width);
    queue(context, {ptx::attention_split, "joinAttention"}, grid, p);
  }
  return true;
}

#endif

}  // namespace md::cuda
