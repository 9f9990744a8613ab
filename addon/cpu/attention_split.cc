// Attention for a few queries, such as a language model has for each token. Its time is that of
// reading the keys and values, so the threads share those out. Each block of keys gets a softmax of
// its own, and the blocks depend on the shape alone, so any number of threads gives the same sums.
#include <algorithm>
#include <cmath>

#include "cpu/attention.h"
#include "cpu/scratch.h"
#include "cpu/thread_pool.h"

namespace md::cpu {
namespace {

constexpr int64_t kBlockKeys = 64;

// For each query and block: `width` weighted sums of the values, and then these.
enum PartialSlot { kTotal, kLargest, kSlotCount };

// The products read rows of any float dtype where they lie, if each is contiguous.
Matrix contiguousRows(const Loops& loops, float* buffer, const Matrix& in, int64_t rows,
                      int64_t columns) {
  if (in.columnStride == 1) return in;
  loops.copyMatrix(buffer, columns, in, rows, columns);
  return {buffer, DType::kFloat32, columns, 1};
}

void applyMasks(const Loops& loops, const AttentionHead& head, int64_t query, int64_t firstKey,
                int64_t keys, float* scores) {
  if (head.bias.data != nullptr) {
    float bias[kBlockKeys];
    loops.copyMatrix(bias, keys, head.bias.from(query, firstKey), 1, keys);
    loops.map[kFunctionAdd](scores, scores, bias, keys);
  }
  if (head.mask.data == nullptr) return;
  const auto* allows = static_cast<const uint8_t*>(head.mask.from(query, firstKey).data);
  for (int64_t key = 0; key < keys; ++key) {
    if (allows[key * head.mask.columnStride] == 0) scores[key] = -INFINITY;
  }
}

class SplitAttention {
 public:
  SplitAttention(const Loops& loops, const Attention& attention)
      : loops_(loops),
        attention_(attention),
        rowsPerHead_(attention.group * attention.queries),
        blocks_(std::max<int64_t>(divideUp(attention.keys, kBlockKeys), 1)),
        partialFloats_(attention.width + kSlotCount),
        partials_(attention.keyHeads * rowsPerHead_ * blocks_ * partialFloats_) {}

  void run() const {
    const int64_t size = attention_.size;
    const int64_t width = attention_.width;
    const int64_t keys = std::min(attention_.keys, kBlockKeys);
    const int64_t grain = itemsPerGrain(kCheapGrain, rowsPerHead_ * keys * (size + width));
    parallelFor(attention_.keyHeads * blocks_, grain, [&](int64_t begin, int64_t end) {
      const Scratch scratch(size + kBlockKeys * (size + width));
      for (int64_t task = begin; task < end; ++task)
        attendToBlock(task / blocks_, task % blocks_, scratch.data());
    });

    const int64_t rowGrain = itemsPerGrain(kCheapGrain, blocks_ * partialFloats_);
    parallelFor(attention_.keyHeads * rowsPerHead_, rowGrain, [&](int64_t begin, int64_t end) {
      const Scratch scratch(blocks_ + partialFloats_);
      for (int64_t row = begin; row < end; ++row)
        joinBlocks(row, scratch.data());
    });
  }

 private:
  float* partialOf(int64_t row, int64_t block) const {
    return partials_.data() + (row * blocks_ + block) * partialFloats_;
  }

  AttentionHead headOf(int64_t row) const {
    return attention_.head(row / rowsPerHead_, row % rowsPerHead_ / attention_.queries);
  }

  // All the queries of a group use the block in turn, so that it comes from memory only once.
  void attendToBlock(int64_t keyHead, int64_t block, float* scratch) const {
    const int64_t size = attention_.size;
    const int64_t width = attention_.width;
    const int64_t firstKey = block * kBlockKeys;
    const int64_t count = std::min(kBlockKeys, attention_.keys - firstKey);
    const AttentionHead shared = attention_.head(keyHead, 0);
    float* const scaled = scratch;
    float* const keyBuffer = scaled + size;
    float* const valueBuffer = keyBuffer + kBlockKeys * size;
    const Matrix keys =
        contiguousRows(loops_, keyBuffer, shared.key.from(firstKey, 0), count, size);
    const Matrix values =
        contiguousRows(loops_, valueBuffer, shared.value.from(firstKey, 0), count, width);

    for (int64_t i = 0; i < rowsPerHead_; ++i) {
      const int64_t row = keyHead * rowsPerHead_ + i;
      const int64_t query = i % attention_.queries;
      const int64_t seen = std::clamp<int64_t>(attention_.keysSeenBy(query) - firstKey, 0, count);
      const AttentionHead head = headOf(row);
      const bool fetchAhead = i == 0;

      loops_.copyMatrix(scaled, size, head.query.from(query, 0), 1, size);
      const float scale = attention_.scale;
      for (int64_t k = 0; k < size; ++k)
        scaled[k] *= scale;
      float scores[kBlockKeys] = {};
      loops_.dotColumns(scores, scaled, keys.transposed(), size, seen, fetchAhead);
      applyMasks(loops_, head, query, firstKey, seen, scores);

      float* const partial = partialOf(row, block);
      partial[width + kLargest] = loops_.exponentiate(scores, seen);
      partial[width + kTotal] = static_cast<float>(loops_.sum(scores, seen));
      std::fill_n(partial, width, 0.0F);
      loops_.combineRows(partial, scores, values, seen, width, fetchAhead);
    }
  }

  // Each block counts by how its largest score compares with the largest of all.
  void joinBlocks(int64_t row, float* scratch) const {
    const int64_t width = attention_.width;
    float* const shares = scratch;
    float* const sums = shares + blocks_;
    for (int64_t block = 0; block < blocks_; ++block)
      shares[block] = partialOf(row, block)[width + kLargest];
    loops_.exponentiate(shares, blocks_);

    const Matrix partials{partialOf(row, 0), DType::kFloat32, partialFloats_, 1};
    std::fill_n(sums, partialFloats_, 0.0F);
    loops_.combineRows(sums, shares, partials, blocks_, width + kTotal + 1, false);
    headOf(row).finish(row % attention_.queries, sums, width, sums[width + kTotal]);
  }

  const Loops& loops_;
  const Attention& attention_;
  const int64_t rowsPerHead_;
  const int64_t blocks_;
  const int64_t partialFloats_;
  const Scratch partials_;
};

}  // namespace

void attendBySplitKeys(const Loops& loops, const Attention& attention) {
  SplitAttention(loops, attention).run();
}

}  // namespace md::cpu
