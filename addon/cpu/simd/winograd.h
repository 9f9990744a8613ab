// The three transforms of Winograd's F(2x2, 3x3), as cpu/winograd.cc uses them. Each applies a
// transform of one dimension down a square and then across it. Lanes are channels or filters.
#pragma once

#include "cpu/simd/vector.h"

namespace md::cpu {
namespace {

MD_INLINE void spreadWeights(Vector a, Vector b, Vector c, Vector (&out)[4]) {
  out[0] = a;
  out[1] = (a + c + b) * 0.5F;
  out[2] = (a + c - b) * 0.5F;
  out[3] = c;
}

inline void transformFilters(float* out, int64_t planeStride, const float* in, int64_t channels,
                             int64_t width) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t i = 0; i < width; i += kLanes) {
      const float* filter = in + channel * 9 * width + i;
      Vector columns[3][4];
      MD_UNROLL
      for (int x = 0; x < 3; ++x) {
        const float* top = filter + x * width;
        spreadWeights(load(top), load(top + 3 * width), load(top + 6 * width), columns[x]);
      }
      MD_UNROLL
      for (int y = 0; y < 4; ++y) {
        Vector row[4];
        spreadWeights(columns[0][y], columns[1][y], columns[2][y], row);
        MD_UNROLL
        for (int x = 0; x < 4; ++x)
          store(out + (4 * y + x) * planeStride + channel * width + i, row[x]);
      }
    }
  }
}

MD_INLINE void mixPixels(Vector a, Vector b, Vector c, Vector d, Vector (&out)[4]) {
  out[0] = a - c;
  out[1] = b + c;
  out[2] = c - b;
  out[3] = b - d;
}

inline void transformPatches(float* out, int64_t planeStride, const float* in, int64_t rowStride,
                             int64_t tiles, int64_t width) {
  for (int64_t tile = 0; tile < tiles; ++tile) {
    for (int64_t i = 0; i < width; i += kLanes) {
      Vector columns[4][4];
      MD_UNROLL
      for (int x = 0; x < 4; ++x) {
        const float* top = in + (2 * tile + x) * width + i;
        mixPixels(load(top), load(top + rowStride), load(top + 2 * rowStride),
                  load(top + 3 * rowStride), columns[x]);
      }
      MD_UNROLL
      for (int y = 0; y < 4; ++y) {
        Vector row[4];
        mixPixels(columns[0][y], columns[1][y], columns[2][y], columns[3][y], row);
        MD_UNROLL
        for (int x = 0; x < 4; ++x)
          store(out + (4 * y + x) * planeStride + tile * width + i, row[x]);
      }
    }
  }
}

MD_INLINE void combineSums(Vector a, Vector b, Vector c, Vector d, Vector (&out)[2]) {
  out[0] = a + b + c;
  out[1] = b - c - d;
}

inline void transformSums(float* out, int64_t columns, const float* in, int64_t planeStride,
                          int64_t width) {
  for (int64_t column = 0; column < columns; column += 2) {
    for (int64_t i = 0; i < width; i += kLanes) {
      Vector halves[4][2];
      MD_UNROLL
      for (int x = 0; x < 4; ++x) {
        const float* top = in + x * planeStride + column / 2 * width + i;
        combineSums(load(top), load(top + 4 * planeStride), load(top + 8 * planeStride),
                    load(top + 12 * planeStride), halves[x]);
      }
      MD_UNROLL
      for (int y = 0; y < 2; ++y) {
        Vector row[2];
        combineSums(halves[0][y], halves[1][y], halves[2][y], halves[3][y], row);
        float* pixel = out + (y * columns + column) * width + i;
        store(pixel, row[0]);
        if (column + 1 < columns) store(pixel + width, row[1]);
      }
    }
  }
}

}  // namespace
}  // namespace md::cpu
