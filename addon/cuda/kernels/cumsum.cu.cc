// Running sums. As on the CPU, floats add up in float64, and integers and bools in 64 bits. There
// are no atomics, so the same input always gives the same bits.
#include "cuda/kernels/common.h"

namespace md::cuda {

// The operands are [outer, length, inner], and a line is the `length` elements of one sum. A thread
// scans a whole line, or a block scans a part of one. A line of several parts takes two passes: the
// first finds each part's total, and in the second a part starts from those before it.
struct CumsumParameters {
  const void* in;
  void* out;     // Null in the first of two passes.
  void* totals;  // [lines, parts], of 8 bytes each. Null for one part.
  int64_t lines;
  int64_t length;
  int64_t inner;
  int64_t parts;  // 0 for a thread to a line.
  int64_t partLength;
  DType inType;
  DType outType;
};

#ifdef __CUDACC__

__device__ inline int64_t offsetOf(const CumsumParameters& p, int64_t line) {
  return line / p.inner * p.length * p.inner + line % p.inner;
}

// The sum over this thread and those before it in the block, and in `whole` that over them all.
template <typename Total>
__device__ Total scanBlock(Total value, Total& whole) {
  __shared__ Total warpTotals[kBlockThreads / kWarpSize];
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const Total earlier = __shfl_up_sync(0xffffffff, value, distance);
    if (laneIndex() >= distance) value += earlier;
  }
  __syncthreads();  // The call before has read `warpTotals`.
  if (laneIndex() == kWarpSize - 1) warpTotals[warpIndex()] = value;
  __syncthreads();

  whole = 0;
  for (int warp = 0; warp < kBlockThreads / kWarpSize; ++warp) {
    if (warp == warpIndex()) value += whole;
    whole += warpTotals[warp];
  }
  return value;
}

template <typename Value, typename Total>
__device__ void scanLines(const CumsumParameters& p) {
  forEachPosition(p.lines, [&](int64_t line) {
    Total total = 0;
    int64_t offset = offsetOf(p, line);
#pragma unroll 1
    for (int64_t i = 0; i < p.length; ++i, offset += p.inner) {
      total += load<Value>(p.in, p.inType, offset);
      store(p.out, p.outType, offset, static_cast<Value>(total));
    }
  });
}

// The total of the parts before this one in its line. Every thread of the block must call it.
template <typename Total>
__device__ Total totalBefore(const CumsumParameters& p, int64_t task) {
  Total total = 0;
#pragma unroll 1
  for (int64_t other = task - task % p.parts + threadIdx.x; other < task; other += kBlockThreads) {
    total += static_cast<const Total*>(p.totals)[other];
  }
  return reduceBlock(total, Total{0}, Plus{});
}

template <typename Value, typename Total>
__device__ void scanParts(const CumsumParameters& p) {
  for (int64_t task = blockIdx.x; task < p.lines * p.parts; task += gridDim.x) {
    const int64_t base = offsetOf(p, task / p.parts);
    const int64_t begin = task % p.parts * p.partLength;
    const int64_t end = min(begin + p.partLength, p.length);
    Total carried = p.out && p.totals ? totalBefore<Total>(p, task) : 0;

    for (int64_t first = begin; first < end; first += kBlockThreads) {
      const bool exists = first + threadIdx.x < end;
      const int64_t offset = base + (first + threadIdx.x) * p.inner;
      Total whole;
      const Total sum = scanBlock<Total>(exists ? load<Value>(p.in, p.inType, offset) : 0, whole);
      if (exists && p.out) store(p.out, p.outType, offset, static_cast<Value>(carried + sum));
      carried += whole;
    }
    if (!p.out && threadIdx.x == 0) static_cast<Total*>(p.totals)[task] = carried;
  }
}

template <typename Value, typename Total>
__device__ void cumsum(const CumsumParameters& p) {
  if (p.parts == 0) return scanLines<Value, Total>(p);
  scanParts<Value, Total>(p);
}

// Left to itself, ptxas aims for more blocks on a multiprocessor, and spills.
constexpr int kResidentBlocks = 4;

MD_KERNEL(kBlockThreads, kResidentBlocks) cumsumFloat(const CumsumParameters p) {
  cumsum<float, double>(p);
}

// Unsigned, so that overflow wraps.
MD_KERNEL(kBlockThreads, kResidentBlocks) cumsumInteger(const CumsumParameters p) {
  cumsum<int64_t, uint64_t>(p);
}

#else

MD_DECLARE_PTX(cumsum)

namespace {

// A shorter part would not pay for the second pass.
constexpr int64_t kShortestPart = int64_t{4} * kBlockThreads;

// Where neighbouring lines are neighbours in memory, a thread to each reads best, if there are
// enough of them.
bool givesThreadsLines(const CumsumParameters& p) {
  return p.length <= kWarpSize || (p.inner > 1 && p.lines >= p.length);
}

void queueCumsum(ComputeContext& context, const Launch& launch) {
  const Operand& out = launch.operands[0];
  const Operand& in = launch.operands[1];
  const KernelName kernel = {ptx::cumsum, isFloat(in.dtype) ? "cumsumFloat" : "cumsumInteger"};
  CumsumParameters p{};
  p.in = in.data;
  p.out = out.data;
  p.inType = in.dtype;
  p.outType = out.dtype;
  p.length = in.shape[1];
  p.inner = in.shape[2];
  p.lines = in.shape[0] * p.inner;
  if (givesThreadsLines(p)) return queue(context, kernel, coverThreads(p.lines), p);

  p.parts = std::min(partsToFillGpu(context, p.lines), divideUp(p.length, kShortestPart));
  const auto totals =
      p.parts > 1 ? tryAllocate(context, p.lines * p.parts * sizeOf(DType::kInt64)) : nullptr;
  if (!totals) p.parts = 1;
  p.partLength = divideUp(p.length, p.parts * kBlockThreads) * kBlockThreads;

  const Grid grid = {p.lines * p.parts, kBlockThreads};
  if (totals) {
    p.totals = asPointer(totals->address());
    CumsumParameters first = p;
    first.out = nullptr;
    queue(context, kernel, grid, first);
  }
  queue(context, kernel, grid, p);
}

const bool kHasCumsum = kernels.add({Kernel::kCumsum}, queueCumsum);

}  // namespace

#endif

}  // namespace md::cuda
