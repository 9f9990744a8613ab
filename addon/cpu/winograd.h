// Convolution with 3x3 filters at stride 1, in 4/9 of the multiplications.
#pragma once

#include <cstdint>

#include "cpu/loops.h"

namespace md::cpu {

// One group of one image, or some of its filters and rows. All of it has one float dtype.
struct Convolution3x3 {
  void* out;  // [filters, height, width], whose rows are contiguous.
  int64_t filterStride;
  const void* weight;  // [filters, channels, 3, 3], dense.
  const void* image;   // [channels, height + 2, width + 2].
  int64_t imageStrides[3];
  DType dtype;
  int64_t filters;
  int64_t channels;
  int64_t height;
  int64_t width;
};

// Runs on the calling thread. A result's bits depend on whether its row is even or odd.
void convolveWinograd(const Loops& loops, const Convolution3x3& convolution);

}  // namespace md::cpu
