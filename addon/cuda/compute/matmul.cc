// Chooses among our own matmul kernels.
#include "cuda/compute/families.h"
#include "cuda/compute/ptx.h"
#include "cuda/compute/queue.h"

namespace md::cuda {

MD_DECLARE_PTX(matmul)
MD_DECLARE_PTX(matvec)

namespace {

// Up to here, reading `b` once for each row costs less than computing a tile's unused rows.
constexpr int64_t kMaxMatvecRows = 4;

// A part of a split product sums over a multiple of this, which keeps its vector loads aligned.
constexpr int64_t kDepthMultiple = 32;

// A shallower part would spend more on its partial results than on its share of the product.
constexpr int64_t kLeastPartDepth = 128;

// A warp of matvecAlongDepth sums this much in two rounds of loads, in less time than a launch
// takes.
constexpr int64_t kShallowDot = 1024;

// Batches that share `b`, as in a linear layer, are one taller product if their rows line up.
void foldBatchesIntoRows(MatmulParameters& p) {
  Layout<2>& batches = p.batches;
  const int last = batches.rank - 1;
  const int64_t size = batches.shape[last];
  const int64_t aStride = batches.strides[0][last];
  if (size == 1 || batches.strides[1][last] != 0) return;
  if (p.m == 1) p.a.outerStride = aStride;
  if (aStride != p.m * p.a.outerStride) return;

  p.m *= size;
  batches.count /= size;
  batches.shape[last] = 1;
  if (last > 0) --batches.rank;
}

struct Choice {
  KernelName kernel;
  Grid grid;
  int64_t leastSplitDepth = 2 * kLeastPartDepth;
};

template <typename Tile>
Choice tiled(KernelName kernel, const MatmulParameters& p) {
  const int64_t tiles = divideUp(p.m, Tile::kRows) * divideUp(p.n, Tile::kColumns);
  return {kernel, {p.batches.count * tiles, Tile::kThreads}};
}

Choice chooseKernel(const ComputeContext& context, const MatmulParameters& p) {
  if (!isFloat(p.dtype)) return tiled<SmallTile>({ptx::matmul, "matmulInteger"}, p);
  if (p.m <= kMaxMatvecRows) {
    const bool alongDepth = p.n == 1 || p.b.depthStride <= p.b.outerStride;
    if (!alongDepth) return tiled<MatvecAlongColumns>({ptx::matvec, "matvecAlongColumns"}, p);
    Choice dots = tiled<MatvecAlongDepth>({ptx::matvec, "matvecAlongDepth"}, p);
    dots.leastSplitDepth = kShallowDot;
    return dots;
  }
  if (p.m <= SmallTile::kRows - FlatTile::kRows) {
    return tiled<FlatTile>({ptx::matmul, "matmulFlat"}, p);
  }
  // A large tile reads less for each result, but pays only when it leaves no multiprocessor idle.
  const Choice large = tiled<LargeTile>({ptx::matmul, "matmulLarge"}, p);
  const bool outgrowsSmall = p.m > SmallTile::kRows && p.n > SmallTile::kColumns;
  if (outgrowsSmall && large.grid.blocks >= context.properties().multiProcessorCount) return large;
  return tiled<SmallTile>({ptx::matmul, "matmulSmall"}, p);
}

// Split-K, for a product with too few tiles to fill the GPU. False if that would not pay, or if
// there is no memory for the partial results.
bool queueSplit(ComputeContext& context, Choice choice, const MatmulParameters& p) {
  const int64_t wanted = partsToFillGpu(context, choice.grid.blocks);
  if (!isFloat(p.dtype) || wanted == 1 || p.k < choice.leastSplitDepth) return false;

  const int64_t evenDepth = p.k / wanted / kDepthMultiple * kDepthMultiple;
  const int64_t partDepth = std::max(evenDepth, kLeastPartDepth);
  const int64_t parts = divideUp(p.k, partDepth);
  const int64_t count = p.batches.count * p.m * p.n;
  const auto scratch = tryAllocate(context, parts * count * sizeOf(DType::kFloat32));
  if (!scratch) return false;
  auto* partials = asPointer<float>(scratch->address());

  SplitMatmul split{p, parts, partDepth, DType::kFloat32};
  split.out = partials;
  split.bias = nullptr;
  choice.grid.blocks *= parts;
  queue(context, choice.kernel, choice.grid, split);
  const PartialProducts sum{p.out, p.bias, partials, parts, count, p.n, p.dtype};
  queue(context, {ptx::matvec, "addPartialProducts"}, coverThreads(count), sum);
  return true;
}

void queueMatmulLaunch(ComputeContext& context, const Launch& launch) {
  queueMatmul(context, describeMatmul(launch));
}

const bool kHasMatmul = kernels.add({Kernel::kMatmul}, queueMatmulLaunch);

}  // namespace

MatmulParameters describeMatmul(const Launch& launch) {
  const Operand& out = launch.operands[0];
  const Operand& a = launch.operands[1];
  const Operand& b = launch.operands[2];
  const Operand& bias = launch.operands[3];
  const int rows = out.rank - 2;
  const int columns = out.rank - 1;

  MatmulParameters p{};
  p.out = out.data;
  p.bias = isView(bias) ? bias.data : nullptr;
  p.a = {a.data, a.strides[rows], a.strides[columns]};
  p.b = {b.data, b.strides[columns], b.strides[rows]};
  p.m = out.shape[rows];
  p.n = out.shape[columns];
  p.k = a.shape[columns];
  p.batches = collapse<2>(&launch.operands[1], rows);
  p.dtype = out.dtype;
  foldBatchesIntoRows(p);
  return p;
}

void queueMatmul(ComputeContext& context, const MatmulParameters& p) {
  const Choice choice = chooseKernel(context, p);
  if (queueSplit(context, choice, p)) return;
  queue(context, choice.kernel, choice.grid, SplitMatmul{p, 1, p.k, p.dtype});
}

}  // namespace md::cuda
