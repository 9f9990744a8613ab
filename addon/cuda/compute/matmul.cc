// Chooses among our own matmul kernels.
#include "cuda/compute/families.h"
#include "cuda/compute/ptx.h"
#include "cuda/compute/queue.h"

namespace md::cuda {
namespace {

// Up to here, reading `b` once for each row costs less than computing a tile's unused rows.
constexpr int64_t kMaxMatvecRows = 4;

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

template <typename Tile>
Grid tiled(const MatmulParameters& p) {
  const int64_t tiles = divideUp(p.m, Tile::kRows) * divideUp(p.n, Tile::kColumns);
  return {p.batches.count * tiles, Tile::kThreads};
}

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
  p.bias = bias.kind == Operand::Kind::kView ? bias.data : nullptr;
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
  if (!isFloat(p.dtype)) {
    return queue(context, {ptx::matmul, "matmulInteger"}, tiled<SmallTile>(p), p);
  }
  if (p.m <= kMaxMatvecRows) {
    const bool alongDepth = p.n == 1 || p.b.depthStride <= p.b.outerStride;
    const char* entry = alongDepth ? "matvecAlongDepth" : "matvecAlongColumns";
    const int64_t strips = p.batches.count * p.m * divideUp(p.n, kMatvecColumns);
    return queue(context, {ptx::matvec, entry}, {strips, kMatvecThreads}, p);
  }
  if (p.m <= SmallTile::kRows - FlatTile::kRows) {
    return queue(context, {ptx::matmul, "matmulFlat"}, tiled<FlatTile>(p), p);
  }
  // A large tile reads less for each result, but pays only when it leaves no multiprocessor idle.
  const Grid large = tiled<LargeTile>(p);
  const bool outgrowsSmall = p.m > SmallTile::kRows && p.n > SmallTile::kColumns;
  if (outgrowsSmall && large.blocks >= context.properties().multiProcessorCount) {
    return queue(context, {ptx::matmul, "matmulLarge"}, large, p);
  }
  queue(context, {ptx::matmul, "matmulSmall"}, tiled<SmallTile>(p), p);
}

}  // namespace md::cuda
