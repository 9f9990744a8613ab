// The arithmetic of attention and of the rotary embedding. In a panel the queries lie along the
// lanes, so keys and values need no packing, and a softmax needs no sum across lanes.
#pragma once

#include "cpu/simd/rows.h"
#include "cpu/simd/vector.h"

namespace md::cpu {
namespace {

using Words = uint32_t __attribute__((vector_size(sizeof(Vector))));

// e^x for x up to 0, in half the steps of math::exp. A softmax has a term of 1, beside which those
// below e^-64 are nothing, so they become 0 rather than slow subnormal numbers.
MD_INLINE Vector expOfNegative(Vector x) {
  // A sum this large has no bits left for a fraction, and its low bits are the exponent of 2^n.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Vector shifted = x * 1.44269504F + kRounder;
  const Vector n = shifted - kRounder;
  const Vector r = x - n * math::kLn2High - n * math::kLn2Low;
  Vector series = r * (1.0F / 720) + 1.0F / 120;
  series = series * r + 1.0F / 24;
  series = series * r + 1.0F / 6;
  series = series * r + 0.5F;
  series = series * r + 1.0F;
  series = series * r + 1.0F;
  const auto power = reinterpret_cast<Vector>(reinterpret_cast<Words>(shifted) << 23);
  return x < -64.0F ? Vector{} : series * power;
}

// The sums, a line of the panel and one element of `a` must fit in the registers.
constexpr int kPanelTileRows = 6;

template <int kRows>
__attribute__((noinline)) void multiplyPanelTile(float* out, const Matrix& a, const float* panel,
                                                 int64_t depth, const float* keep) {
  Vector sums[kRows][kPanelVectors];
  MD_UNROLL
  for (int r = 0; r < kRows; ++r) {
    MD_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      const float* old = out + r * kPanelWidth + v * kLanes;
      sums[r][v] = keep == nullptr ? Vector{} : load(old) * load(keep + v * kLanes);
    }
  }

  const auto* column = static_cast<const float*>(a.data);
  const int64_t rowStride = a.rowStride;
  const int64_t columnStride = a.columnStride;
  MD_PRAGMA(GCC unroll 2)
  for (int64_t k = 0; k < depth; ++k) {
    Vector line[kPanelVectors];
    MD_UNROLL
    for (int v = 0; v < kPanelVectors; ++v)
      line[v] = load(panel + k * kPanelWidth + v * kLanes);
    MD_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const float factor = column[k * columnStride + r * rowStride];
      MD_UNROLL
      for (int v = 0; v < kPanelVectors; ++v)
        sums[r][v] += factor * line[v];
    }
  }

  MD_UNROLL
  for (int r = 0; r < kRows; ++r) {
    MD_UNROLL
    for (int v = 0; v < kPanelVectors; ++v)
      store(out + r * kPanelWidth + v * kLanes, sums[r][v]);
  }
}

inline void multiplyPanel(float* out, const Matrix& a, const float* panel, int64_t rows,
                          int64_t depth, const float* keep) {
  for (int64_t row = 0; row < rows;) {
    const int64_t left = rows - row;
    float* const tile = out + row * kPanelWidth;
    // Two tiles of four keep the FMA units busy, and one of two would not.
    if (left >= kPanelTileRows && left != 8) {
      multiplyPanelTile<kPanelTileRows>(tile, a.from(row, 0), panel, depth, keep);
      row += kPanelTileRows;
    } else if (left >= 4) {
      multiplyPanelTile<4>(tile, a.from(row, 0), panel, depth, keep);
      row += 4;
    } else {
      multiplyPanelTile<1>(tile, a.from(row, 0), panel, depth, keep);
      row += 1;
    }
  }
}

// A NaN that the maximum skips still reaches the total, and from there the whole result.
inline void softmaxPanel(float* scores, int64_t keys, float* largest, float* total, float* keep) {
  Vector best[kPanelVectors];
  MD_UNROLL
  for (int v = 0; v < kPanelVectors; ++v)
    best[v] = load(largest + v * kLanes);
  for (int64_t key = 0; key < keys; ++key) {
    MD_UNROLL
    for (int v = 0; v < kPanelVectors; ++v)
      best[v] = larger(load(scores + key * kPanelWidth + v * kLanes), best[v]);
  }

  for (int v = 0; v < kPanelVectors; ++v) {
    const int64_t lane = v * kLanes;
    Vector sum = {};
    for (float* line = scores; line < scores + keys * kPanelWidth; line += kPanelWidth) {
      const Vector power = expOfNegative(load(line + lane) - best[v]);
      store(line + lane, power);
      sum += power;
    }
    const Vector kept = expOfNegative(load(largest + lane) - best[v]);
    store(keep + lane, kept);
    store(total + lane, load(total + lane) * kept + sum);
    store(largest + lane, best[v]);
  }
}

inline float exponentiate(float* scores, int64_t count) {
  const float largest = std::max(largestNumber(scores, count), kLowestScore);
  for (int64_t i = 0; i < count; i += kLanes) {
    storeUpTo(scores + i, expOfNegative(loadUpTo(scores + i, count - i) - largest), count - i);
  }
  return largest;
}

template <int kStep>
MD_INLINE void rotatePairs(float* __restrict first, float* __restrict second, const float* cos,
                           const float* sin, int64_t pairs) {
  for (int64_t i = 0; i < pairs; ++i) {
    const float a = first[i * kStep];
    const float b = second[i * kStep];
    first[i * kStep] = a * cos[i] - b * sin[i];
    second[i * kStep] = b * cos[i] + a * sin[i];
  }
}

inline void rotate(float* row, const float* cos, const float* sin, int64_t pairs,
                   bool interleaved) {
  if (interleaved) {
    rotatePairs<2>(row, row + 1, cos, sin, pairs);
  } else {
    rotatePairs<1>(row, row + pairs, cos, sin, pairs);
  }
}

}  // namespace
}  // namespace md::cpu
