// Gather and scatter. An index out of range is recorded for the host, and never followed.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/pointwise_parameters.h"
#include "cuda/kernels/threads.cuh"

namespace md::cuda {

__device__ inline bool checkIndex(const IndexingParameters& p, int64_t index) {
  if (index >= 0 && index < p.indexedSize) return true;
  volatile BadIndex* record = p.badIndex;
  if (record->raised == 0) {
    record->index = index;
    record->size = p.indexedSize;
    __threadfence_system();  // A host that sees `raised` must see the rest.
    record->raised = 1;
  }
  return false;
}

MD_KERNEL(kBlockThreads) gather(const IndexingParameters p) {
  forEachPosition(p.layout.count, [&](uint64_t position) {
    const Offsets<3> at = locate(p.layout, position);
    const int64_t index = load<int64_t>(p.index, p.indexType, at.of[2]);
    const bool valid = checkIndex(p, index);
    withBitsType(p.size, [&](auto bits) {
      using Bits = decltype(bits);
      // The error is reported later, and until then kernels read zeros, not stale memory.
      if (valid) bits = static_cast<const Bits*>(p.indexed)[at.of[1] + index * p.indexedStride];
      static_cast<Bits*>(p.plain)[at.of[0]] = bits;
    });
  });
}

// As in PyTorch, terms for one place are added in no fixed order, so the last bits may vary.
MD_KERNEL(kBlockThreads) scatterAdd(const IndexingParameters p) {
  forEachPosition(p.layout.count, [&](uint64_t position) {
    const Offsets<3> at = locate(p.layout, position);
    const int64_t index = load<int64_t>(p.index, p.indexType, at.of[2]);
    if (!checkIndex(p, index)) return;
    float* target = static_cast<float*>(p.indexed) + at.of[1] + index * p.indexedStride;
    atomicAdd(target, static_cast<const float*>(p.plain)[at.of[0]]);
  });
}

}  // namespace md::cuda
