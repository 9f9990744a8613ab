// The two ways to compute attention. attention.cc chooses between them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/loops.h"
#include "kernels/launch.h"

namespace md::cpu {

// The matrices of one head of the query. `mask` and `bias` have no data if they are absent.
struct AttentionHead {
  Matrix out;    // [queries, width]
  Matrix query;  // [queries, size]
  Matrix key;    // [keys, size]
  Matrix value;  // [keys, width]
  Matrix mask;   // [queries, keys]
  Matrix bias;   // [queries, keys]

  // Writes a query's result: `mixed`, which it overwrites, over the total of its weights.
  void finish(int64_t row, float* mixed, int64_t width, float total) const;
};

struct Attention {
  explicit Attention(const Launch& launch);

  // `keyHead` counts through the whole batch, and `member` through the group that shares it.
  AttentionHead head(int64_t keyHead, int64_t member) const;

  // How many keys, from the first on, a query may see.
  int64_t keysSeenBy(int64_t query) const {
    return causal ? std::max<int64_t>(keys - queries + query + 1, 0) : keys;
  }

  const Operand* operands;
  int64_t keyHeads;
  int64_t group;
  int64_t queries;
  int64_t keys;
  int64_t size;
  int64_t width;
  float scale;
  bool causal;
};

// Streams blocks of keys past panels of queries, with a running softmax for each query.
void attendByPanels(const Loops& loops, const Attention& attention);

// For a few queries: gives each block of keys to a thread, and then joins their softmaxes.
void attendBySplitKeys(const Loops& loops, const Attention& attention);

}  // namespace md::cpu
