// Queues the kernels in which each thread works by itself.
#include <cstring>

#include "cuda/compute/families.h"
#include "cuda/compute/ptx.h"
#include "cuda/compute/queue.h"
#include "cuda/kernels/pointwise_parameters.h"
#include "kernels/cast.h"
#include "kernels/elementwise.h"
#include "kernels/random.h"

namespace md::cuda {
namespace {

bool isView(const Operand& operand) {
  return operand.kind == Operand::Kind::kView;
}

// Little-endian, as every host of a CUDA device is.
template <typename T>
uint64_t lowBits(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  return bits;
}

// For the kernels that move bits: a constant becomes an element of `dtype`.
Source storedSource(const Operand& operand, DType dtype) {
  if (isView(operand)) return {operand.data, 0};
  switch (dtype) {
#define MD_CASE(enumerator, Stored) \
  case DType::enumerator:           \
    return {nullptr, lowBits(cast<Stored>(operand.constant))};
    MD_DTYPES(MD_CASE)
#undef MD_CASE
  }
  return {};
}

// For the kernels that compute: a constant becomes a float, or an integer of 64 bits.
Source computedSource(const Operand& operand, DType dtype) {
  if (operand.kind == Operand::Kind::kAbsent) return {};
  Source source = storedSource(operand, isFloat(dtype) ? DType::kFloat32 : dtype);
  if (dtype == DType::kInt32) source.constant = int64_t{static_cast<int32_t>(source.constant)};
  return source;
}

// Makes `layout` count runs of `length` elements, if every view consists of whole, aligned runs.
template <int N>
bool groupIntoRuns(Layout<N>& layout, const Operand* operands, int64_t length) {
  const int last = layout.rank - 1;
  if (layout.shape[last] % length != 0) return false;
  Layout<N> grouped = layout;
  for (int i = 0; i < N; ++i) {
    if (!isView(operands[i])) continue;
    const auto address = reinterpret_cast<uintptr_t>(operands[i].data);
    const bool aligned = address % (length * sizeOf(operands[i].dtype)) == 0;
    if (!aligned || layout.strides[i][last] != 1) return false;
    for (int d = 0; d < last; ++d) {
      if (layout.strides[i][d] % length != 0) return false;
      grouped.strides[i][d] /= length;
    }
  }
  grouped.shape[last] /= length;
  grouped.count /= length;
  layout = grouped;
  return true;
}

// Leaves a large fill to the driver if it is one 32-bit word repeated. Our kernel allows any
// strides, and pays for that with each element.
bool queueAsMemset(ComputeContext& context, const CopyParameters& p) {
  constexpr int kWordSize = sizeof(uint32_t);
  constexpr int64_t kLeastBytes = 16384;
  const int64_t bytes = p.layout.count * p.size;
  const bool dense = p.layout.rank == 1 && p.layout.strides[0][0] == 1;
  if (!dense || bytes < kLeastBytes) return false;

  uint64_t pattern = p.in.constant;
  for (int size = p.size; size < 2 * kWordSize; size *= 2) {
    pattern |= pattern << (8 * size);
  }
  const auto word = static_cast<uint32_t>(pattern);
  const auto address = reinterpret_cast<DevicePointer>(p.out);
  if (pattern >> 32 != word || address % kWordSize != 0 || bytes % kWordSize != 0) return false;
  MD_CUDA_CALL(context.driver(), cuMemsetD32Async, address, word, bytes / kWordSize,
               context.computeStream());
  return true;
}

template <typename Step>
void queueOptimizer(ComputeContext& context, const char* entry, const Launch& launch) {
  const Operand* operands = launch.operands;
  OptimizerParameters<Step> p{};
  p.parameter = operands[0].data;
  p.dtype = operands[0].dtype;
  p.gradient = operands[1].data;
  for (int i = 0; i < 2; ++i) {
    if (isView(operands[2 + i])) p.state[i] = static_cast<float*>(operands[2 + i].data);
  }
  p.count = elementCount(operands[0]);
  p.step = Step::of(launch);
  queue(context, {ptx::optimizers, entry}, coverThreads(p.count), p);
}

}  // namespace

void queueCopy(ComputeContext& context, const Operand& out, const Operand& in) {
  const Operand operands[] = {out, in};
  const Layout<2> layout = collapse<2>(operands);
  if (isView(in) && in.dtype != out.dtype) {
    const CastParameters p{out.data, in.data, layout, out.dtype, in.dtype};
    return queue(context, {ptx::copy, "castElements"}, coverThreads(layout.count), p);
  }

  CopyParameters p{out.data, storedSource(in, out.dtype), layout, 0};
  p.size = static_cast<int>(sizeOf(out.dtype));
  if (!isView(in) && queueAsMemset(context, p)) return;
  if (isView(in) && groupIntoRuns(p.layout, operands, kMaxCopySize / p.size)) p.size = kMaxCopySize;
  queue(context, {ptx::copy, "copyBits"}, coverThreads(p.layout.count), p);
}

void queueElementwise(ComputeContext& context, const Launch& launch) {
  const Operand* operands = launch.operands;
  ElementwiseParameters p{};
  p.function = launch.function;
  p.inType = inputDType(launch);
  p.outType = operands[0].dtype;
  p.out = operands[0].data;
  p.a = computedSource(operands[1], p.inType);
  p.b = computedSource(operands[2], p.inType);
  p.layout = collapse<3>(operands);

  const char* entry = "elementwiseInteger";
  if (isFloat(p.inType)) {
    const bool inRuns = groupIntoRuns(p.layout, operands, kRunLength);
    entry = inRuns ? "elementwiseFloatRuns" : "elementwiseFloat";
  }
  queue(context, {ptx::elementwise, entry}, coverThreads(p.layout.count), p);
}

void queueWhere(ComputeContext& context, const Launch& launch) {
  const Operand* operands = launch.operands;
  const DType dtype = operands[0].dtype;
  WhereParameters p{};
  p.out = operands[0].data;
  p.condition = static_cast<const uint8_t*>(operands[1].data);
  p.a = storedSource(operands[2], dtype);
  p.b = storedSource(operands[3], dtype);
  p.layout = collapse<4>(operands);
  p.size = static_cast<int>(sizeOf(dtype));
  queue(context, {ptx::copy, "where"}, coverThreads(p.layout.count), p);
}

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
  const char* entry = gathers ? "gather" : "scatterAdd";
  queue(context, {ptx::indexing, entry}, coverThreads(p.layout.count), p);
}

void queueRandom(ComputeContext& context, const Launch& launch) {
  const Operand& out = launch.operands[0];
  const auto seed = static_cast<uint64_t>(launch.scalars[0]);
  const auto draw = static_cast<uint64_t>(launch.scalars[1]);
  const RandomParameters p{out.data, elementCount(out), seed, draw, out.dtype};
  const char* entry = launch.kernel == Kernel::kUniform ? "fillUniform" : "fillNormal";
  queue(context, {ptx::random, entry}, coverThreads(divideUp(p.count, kRandomBlockSize)), p);
}

void queueSgd(ComputeContext& context, const Launch& launch) {
  queueOptimizer<SgdStep>(context, "sgd", launch);
}

void queueAdamW(ComputeContext& context, const Launch& launch) {
  queueOptimizer<AdamWStep>(context, "adamW", launch);
}

}  // namespace md::cuda
