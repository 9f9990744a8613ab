// Loops that need a whole row: sums, maxima, softmax, and the layer and RMS norms.
#pragma once

#include "cpu/simd/maps.h"
#include "cpu/simd/vector.h"

namespace md::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Floats add no more than this many terms before a double takes over, which bounds the error.
constexpr int64_t kSumBlock = 64 * kLanes;

// The sum of term(x) over the row, where term(padding) is 0.
template <typename Term>
MD_INLINE double sumOf(const float* in, int64_t count, float padding, const Term& term) {
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kSumBlock) {
    const int64_t end = std::min(begin + kSumBlock, count);
    Vector sums[4] = {};
    int64_t i = begin;
    for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
      MD_UNROLL
      for (int v = 0; v < 4; ++v)
        sums[v] += term(load(in + i + v * kLanes));
    }
    for (; i < end; i += kLanes)
      sums[0] += term(loadUpTo(in + i, end - i, padding));
    total += sumOfLanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  return total;
}

struct Itself {
  MD_INLINE Vector operator()(Vector x) const { return x; }
};

struct SquaredDeviation {
  float mean;

  MD_INLINE Vector operator()(Vector x) const { return (x - mean) * (x - mean); }
};

inline double sum(const float* in, int64_t count) {
  return sumOf(in, count, 0, Itself{});
}

MD_INLINE float largestNumber(const float* in, int64_t count) {
  Vector best = Vector{} - kInfinity;
  for (int64_t i = 0; i < count; i += kLanes) {
    best = larger(loadUpTo(in + i, count - i, -kInfinity), best);
  }
  return largestLane(best);
}

inline float max(const float* in, int64_t count) {
  int anyNaN = 0;
  for (int64_t i = 0; i < count; ++i)
    anyNaN |= static_cast<int>(isNaN(in[i]));
  return anyNaN != 0 ? floatFromBits(kNaNBits) : largestNumber(in, count);
}

MD_INLINE void subtract(float* out, const float* in, int64_t count, float amount) {
  for (int64_t i = 0; i < count; i += kLanes) {
    storeUpTo(out + i, loadUpTo(in + i, count - i) - amount, count - i);
  }
}

// A NaN that the maximum skips still reaches the sum, and from there the whole row.
inline void softmax(float* out, const float* in, int64_t rows, int64_t columns) {
  for (int64_t at = 0; at < rows * columns; at += columns) {
    subtract(out + at, in + at, columns, largestNumber(in + at, columns));
  }
  mapFloats<ExpRow>(out, out, out, rows * columns);
  for (float* row = out; row < out + rows * columns; row += columns) {
    const float scale = 1 / static_cast<float>(sum(row, columns));
    for (int64_t i = 0; i < columns; i += kLanes) {
      storeUpTo(row + i, loadUpTo(row + i, columns - i) * scale, columns - i);
    }
  }
}

inline void logSoftmax(float* out, const float* in, int64_t rows, int64_t columns) {
  for (int64_t at = 0; at < rows * columns; at += columns) {
    float* row = out + at;
    subtract(row, in + at, columns, largestNumber(in + at, columns));
    double total = 0;
    for (int64_t i = 0; i < columns; i += kSumBlock) {
      float powers[kSumBlock];
      const int64_t count = std::min(kSumBlock, columns - i);
      mapFloats<ExpRow>(powers, row + i, row + i, count);
      total += sum(powers, count);
    }
    subtract(row, row, columns, math::log(static_cast<float>(total)));
  }
}

inline void layerNorm(float* out, const float* in, int64_t rows, int64_t columns,
                      const float* weight, const float* bias, float epsilon) {
  const double share = 1 / static_cast<double>(columns);
  for (int64_t at = 0; at < rows * columns; at += columns) {
    // The mean comes first: a variance from the sum of squares cancels when the mean is large.
    const auto mean = static_cast<float>(sum(in + at, columns) * share);
    const double variance = sumOf(in + at, columns, mean, SquaredDeviation{mean}) * share;
    const float scale = 1 / sqrtf(static_cast<float>(variance) + epsilon);
    for (int64_t i = 0; i < columns; i += kLanes) {
      const int64_t left = columns - i;
      const Vector normal = (loadUpTo(in + at + i, left) - mean) * scale;
      storeUpTo(out + at + i, normal * loadUpTo(weight + i, left) + loadUpTo(bias + i, left), left);
    }
  }
}

inline void rmsNorm(float* out, const float* in, int64_t rows, int64_t columns, const float* weight,
                    float epsilon) {
  for (int64_t at = 0; at < rows * columns; at += columns) {
    const double meanSquare =
        sumOf(in + at, columns, 0, SquaredDeviation{0}) / static_cast<double>(columns);
    const float scale = 1 / sqrtf(static_cast<float>(meanSquare) + epsilon);
    for (int64_t i = 0; i < columns; i += kLanes) {
      const int64_t left = columns - i;
      storeUpTo(out + at + i, loadUpTo(in + at + i, left) * scale * loadUpTo(weight + i, left),
                left);
    }
  }
}

}  // namespace
}  // namespace md::cpu
