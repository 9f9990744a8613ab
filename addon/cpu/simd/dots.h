// The product of one row with a float matrix whose columns are contiguous, like a layer's weight.
#pragma once

#include "cpu/simd/streams.h"

namespace md::cpu {
namespace {

template <typename Stored>
void dotStored(float* out, const float* x, const Matrix& b, int64_t depth, int64_t columns,
               bool fetchAhead) {
  constexpr int64_t kLine = kLineBytes / sizeof(Stored);
  const Streams<kStreams> streams(columns);
  // Columns that come a few at a time are followed by the next few.
  const int64_t lead =
      streams.steps() == 1 ? kStreams * b.columnStride : kStreamLead / int64_t{sizeof(Stored)};

  for (int64_t step = 0; step < streams.steps(); ++step) {
    const Stored* in[kStreams];
    Vector sums[kStreams] = {};
    MD_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      in[s] = static_cast<const Stored*>(b.data) + streams.row(s, step) * b.columnStride;
    }
    int64_t k = 0;
    for (; k + kLine <= depth; k += kLine) {
      MD_UNROLL
      for (int s = 0; s < kStreams; ++s) {
        if (fetchAhead) prefetch(in[s], lead + k);
        MD_UNROLL
        for (int64_t at = 0; at < kLine; at += kLanes) {
          sums[s] += load(x + k + at) * load(in[s] + k + at);
        }
      }
    }
    for (; k < depth; k += kLanes) {
      MD_UNROLL
      for (int s = 0; s < kStreams; ++s) {
        sums[s] += loadUpTo(x + k, depth - k) * loadUpTo(in[s] + k, depth - k);
      }
    }

    float totals[kStreams];
    sumLanes(totals, sums);
    sumLanes(totals + 4, sums + 4);
    MD_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      if (streams.has(s, step)) out[streams.row(s, step)] += totals[s];
    }
  }
}

inline void dotColumns(float* out, const float* x, const Matrix& b, int64_t depth, int64_t columns,
                       bool fetchAhead) {
  if (b.dtype == DType::kFloat32) dotStored<float>(out, x, b, depth, columns, fetchAhead);
  if (b.dtype == DType::kFloat16) dotStored<Half>(out, x, b, depth, columns, fetchAhead);
  if (b.dtype == DType::kBFloat16) dotStored<BFloat16>(out, x, b, depth, columns, fetchAhead);
}

}  // namespace
}  // namespace md::cpu
