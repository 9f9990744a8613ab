// Gather and scatter. An index out of range is recorded for the host, and never followed. The same
// record reports scores that are not finite.
#include "cuda/bad_index.h"
#include "cuda/kernels/common.h"

namespace md::cuda {

// Gather reads the indexed operand and writes the plain one. Scatter does the opposite.
struct IndexingParameters {
  void* plain;
  void* indexed;
  const void* index;
  Layout<3> layout;  // Of those three, without the indexed dimension's stride.
  int64_t indexedSize;
  int64_t indexedStride;
  BadIndex* badIndex;
  DType indexType;
  int size;
};

struct ScoresParameters {
  const float* scores;
  int64_t count;
  BadIndex* badIndex;
};

#ifdef __CUDACC__

__device__ inline void report(volatile BadIndex* record, int64_t index, int64_t size) {
  if (record->raised != 0) return;
  record->index = index;
  record->size = size;
  __threadfence_system();  // A host that sees `raised` must see the rest.
  record->raised = 1;
}

__device__ inline bool checkIndex(const IndexingParameters& p, int64_t index) {
  if (index >= 0 && index < p.indexedSize) return true;
  report(p.badIndex, index, p.indexedSize);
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

// As in PyTorch, any of the elements for one place may be the one that stays.
MD_KERNEL(kBlockThreads) scatter(const IndexingParameters p) {
  forEachPosition(p.layout.count, [&](uint64_t position) {
    const Offsets<3> at = locate(p.layout, position);
    const int64_t index = load<int64_t>(p.index, p.indexType, at.of[2]);
    if (!checkIndex(p, index)) return;
    withBitsType(p.size, [&](auto bits) {
      using Bits = decltype(bits);
      Bits* target = static_cast<Bits*>(p.indexed) + at.of[1] + index * p.indexedStride;
      *target = static_cast<const Bits*>(p.plain)[at.of[0]];
    });
  });
}

MD_KERNEL(kBlockThreads) checkScores(const ScoresParameters p) {
  forEachPosition(p.count, [&](uint64_t position) {
    const float score = p.scores[position];
    if (!isfinite(score)) report(p.badIndex, score < 0 ? 1 : 0, -1);
  });
}

#else

MD_DECLARE_PTX(indexing)

namespace {

void queueIndexing(ComputeContext& context, const Launch& launch) {
  const bool gathers = launch.kernel == Kernel::kGather;
  const Operand& plain = launch.operands[gathers ? 0 : 1];
  const Operand& indexed = launch.operands[gathers ? 1 : 0];
  const Operand& index = launch.operands[2];
  if (elementCount(plain) == 0) return;

  // All three as seen from [outer, n, inner].
  Operand walked[] = {plain, indexed, index};
  walked[1].strides[1] = 0;
  walked[2].strides[2] = 0;

  IndexingParameters p{};
  p.plain = plain.data;
  p.indexed = indexed.data;
  p.index = index.data;
  p.layout = collapse<3>(walked);
  p.indexedSize = indexed.shape[1];
  p.indexedStride = indexed.strides[1];
  p.badIndex = asPointer<BadIndex>(context.badIndexRecord());
  p.indexType = index.dtype;
  p.size = static_cast<int>(sizeOf(plain.dtype));
  const char* scatterEntry = launch.kernel == Kernel::kScatter ? "scatter" : "scatterAdd";
  const char* entry = gathers ? "gather" : scatterEntry;
  queue(context, {ptx::indexing, entry}, coverThreads(p.layout.count), p);
}

void queueCheckScores(ComputeContext& context, const Launch& launch) {
  const Operand& scores = launch.operands[0];
  const ScoresParameters p = {static_cast<const float*>(scores.data), scores.shape[0],
                              asPointer<BadIndex>(context.badIndexRecord())};
  queue(context, {ptx::indexing, "checkScores"}, coverThreads(p.count), p);
}

const bool kHasIndexing =
    kernels.add({Kernel::kGather, Kernel::kScatter, Kernel::kScatterAdd}, queueIndexing);
const bool kHasCheckScores = kernels.add({Kernel::kCheckScores}, queueCheckScores);

}  // namespace

#endif

}  // namespace md::cuda
