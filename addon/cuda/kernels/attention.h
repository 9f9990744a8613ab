// What attention.cu.cc and attention_split.cu.cc share: the operands, and the rules for a score.
#pragma once

#include "cuda/kernels/common.h"

namespace md::cuda {

// A matrix for each head. The strides are for [batch, key head, member of its group, row, column].
struct HeadMatrices {
  void* data;  // Null if the operand is absent or empty.
  int64_t strides[5];
  DType dtype;
};

struct AttentionParameters {
  HeadMatrices out;
  HeadMatrices query;
  HeadMatrices key;
  HeadMatrices value;
  HeadMatrices mask;
  HeadMatrices bias;
  int64_t batch;
  int64_t keyHeads;
  int64_t group;
  int64_t queries;
  int64_t keys;
  int64_t size;
  int64_t width;
  float scale;
  bool causal;
};

#ifdef __CUDACC__

// The largest score is taken to be at least this, so that -inf minus it is not NaN.
constexpr float kLowestScore = -0x1.fffffep127F;

struct Head {
  int64_t batch;
  int64_t keyHead;
  int64_t member;

  __device__ int64_t offset(const HeadMatrices& in, int64_t row, int64_t column = 0) const {
    const int64_t* strides = in.strides;
    return batch * strides[0] + keyHead * strides[1] + member * strides[2] + row * strides[3] +
           column * strides[4];
  }
};

// Up to four elements of a row, padded with zeros. `count` may be negative.
__device__ inline RawVector fetchColumns(const HeadMatrices& in, int64_t offset, int count) {
  return fetchVector(in.data, in.dtype, offset, count, in.strides[4]);
}

// How many keys, from the first on, a query may see. It may be negative.
__device__ inline int64_t keysSeenBy(const AttentionParameters& p, int64_t query) {
  return p.causal ? p.keys - p.queries + query + 1 : p.keys;
}

// From the product of a query and a key that it may see, to what goes into the softmax.
__device__ inline float scoreOf(const AttentionParameters& p, const Head& head, int64_t query,
                                int64_t key, float product) {
  float score = product * p.scale;
  if (p.bias.data != nullptr) {
    score += load<float>(p.bias.data, p.bias.dtype, head.offset(p.bias, query, key));
  }
  const auto* allows = static_cast<const uint8_t*>(p.mask.data);
  const bool isHidden = allows != nullptr && allows[head.offset(p.mask, query, key)] == 0;
  return isHidden ? -INFINITY : score;
}

// A query that saw no key gets zeros.
__device__ inline void storeResult(const AttentionParameters& p, int64_t offset, float mixed,
                                   float total) {
  store(p.out.data, p.out.dtype, offset, total == 0 ? 0.0F : mixed / total);
}

// It skips NaN, which then reaches the result through the total.
struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

#else

// Queues the kernel for a few queries, and returns false if the shapes are not for that one.
bool tryQueueSplitAttention(ComputeContext& context, const AttentionParameters& attention);

#endif

}  // namespace md::cuda
