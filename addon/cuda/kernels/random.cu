// Random numbers, one block of kernels/random.h to a thread.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/pointwise_parameters.h"
#include "cuda/kernels/threads.cuh"
#include "kernels/random.h"

namespace md::cuda {

template <typename Generate>
__device__ void fillRandom(const RandomParameters& p, Generate generate) {
  forEachPosition(divideUp(p.count, kRandomBlockSize), [&](uint64_t position) {
    const RandomBlock<float> block = generate(position);
#pragma unroll
    for (int i = 0; i < kRandomBlockSize; ++i) {
      const int64_t offset = position * kRandomBlockSize + i;
      if (offset < p.count) store(p.out, p.dtype, offset, block.values[i]);
    }
  });
}

MD_KERNEL(kBlockThreads) fillUniform(const RandomParameters p) {
  fillRandom(p, [&](uint64_t block) { return uniformBlock(p.seed, p.draw, block, p.dtype); });
}

MD_KERNEL(kBlockThreads) fillNormal(const RandomParameters p) {
  fillRandom(p, [&](uint64_t block) { return normalBlock(p.seed, p.draw, block); });
}

}  // namespace md::cuda
