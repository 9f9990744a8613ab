// Queues reductions, softmax and layer norm.
#include <algorithm>

#include "cuda/compute/families.h"
#include "cuda/compute/ptx.h"
#include "cuda/compute/queue.h"
#include "cuda/kernels/reduce_parameters.h"

namespace md::cuda {
namespace {

// The most that one thread combines in a pass. It bounds the rounding error of a sum, and gives a
// long dimension enough threads to fill the GPU.
constexpr int64_t kTermsPerThread = 128;

// Queues the pass that reads `last.in`, and any more that it takes to reach `last.out`.
void queuePasses(ComputeContext& context, KernelName kernel, ReduceParameters last) {
  last.lanes = last.inner == 1 && last.length >= kWarpSize / 2 ? kWarpSize : 1;
  const int64_t parts = divideUp(last.length, last.lanes * kTermsPerThread);
  if (parts <= 1) {
    return queue(context, kernel, coverThreads(last.outer * last.inner * last.lanes), last);
  }

  const int64_t count = last.outer * parts * last.inner;
  const DType partialType = isFloat(last.inType) ? DType::kFloat32 : DType::kInt64;
  const int64_t positionBytes = last.outPositions ? count * sizeOf(DType::kInt64) : 0;
  const Scratch partials(context, positionBytes + count * sizeOf(partialType));

  ReduceParameters first = last;
  first.parts = parts;
  first.divisor = 1.0F;
  first.outPositions = last.outPositions ? asPointer<int64_t>(partials.address()) : nullptr;
  first.out = asPointer(partials.address() + positionBytes);
  first.outType = partialType;
  queue(context, kernel, coverThreads(count * first.lanes), first);

  last.in = first.out;
  last.inPositions = first.outPositions;
  last.inType = partialType;
  last.length = parts;
  queuePasses(context, kernel, last);
}

}  // namespace

void queueReduction(ComputeContext& context, const Launch& launch) {
  const Operand& out = launch.operands[0];
  const Operand& in = launch.operands[1];
  ReduceParameters p{};
  p.in = in.data;
  p.inType = in.dtype;
  p.outType = out.dtype;
  p.outer = in.shape[0];
  p.length = in.shape[1];
  p.inner = in.shape[2];
  p.parts = 1;
  p.divisor = launch.kernel == Kernel::kMean ? static_cast<float>(p.length) : 1.0F;
  if (launch.kernel == Kernel::kArgmax) {
    p.outPositions = static_cast<int64_t*>(out.data);
  } else {
    p.out = out.data;
  }

  const bool sums = launch.kernel == Kernel::kSum || launch.kernel == Kernel::kMean;
  const char* forFloats = sums ? "sumFloat" : "maxFloat";
  const char* forIntegers = sums ? "sumInteger" : "maxInteger";
  queuePasses(context, {ptx::reduce, isFloat(in.dtype) ? forFloats : forIntegers}, p);
}

void queueRows(ComputeContext& context, const Launch& launch) {
  const Operand* operands = launch.operands;
  RowParameters p{};
  p.out = operands[0].data;
  p.in = operands[1].data;
  p.rows = operands[0].shape[0];
  p.columns = operands[0].shape[1];
  p.dtype = operands[0].dtype;

  const char* entry = launch.kernel == Kernel::kSoftmax ? "softmax" : "logSoftmax";
  if (launch.kernel == Kernel::kLayerNorm) {
    entry = "layerNorm";
    p.weight = operands[2].data;
    p.bias = operands[3].data;
    p.epsilon = static_cast<float>(launch.scalars[0]);
  }

  // A short row gets one warp, which needs no barrier.
  constexpr int64_t kColumnsPerWarp = int64_t{8} * kWarpSize;
  const int64_t wanted = divideUp(p.columns, kColumnsPerWarp) * kWarpSize;
  const auto threads = static_cast<int>(std::min<int64_t>(wanted, kMaxBlockThreads));
  queue(context, {ptx::rows, entry}, {p.rows, threads}, p);
}

}  // namespace md::cuda
