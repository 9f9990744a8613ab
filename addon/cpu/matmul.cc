// Matmul: chooses a method from the shapes and strides, and divides the result among threads.
#include <algorithm>

#include "cpu/convert.h"
#include "cpu/gemm.h"
#include "cpu/kernels.h"
#include "cpu/thread_pool.h"
#include "cpu/walk.h"
#include "kernels/arithmetic.h"

namespace md::cpu {
namespace {

template <typename T>
void multiplyIntegers(const Loops& /*loops*/, const Product& product) {
  const auto* a = static_cast<const T*>(product.a.data);
  const auto* b = static_cast<const T*>(product.b.data);
  const auto* bias = static_cast<const T*>(product.bias);
  for (int64_t row = 0; row < product.rows; ++row) {
    auto* out = static_cast<T*>(product.outAt(row, 0));
    for (int64_t i = 0; i < product.columns; ++i)
      out[i] = bias == nullptr ? 0 : bias[i];
    for (int64_t k = 0; k < product.depth; ++k) {
      const T factor = a[row * product.a.rowStride + k * product.a.columnStride];
      const T* terms = b + k * product.b.rowStride;
      for (int64_t i = 0; i < product.columns; ++i) {
        out[i] = math::add(out[i], math::multiply(factor, terms[i * product.b.columnStride]));
      }
    }
  }
}

// With a depth of 0, each row of the result is the bias, or zeros.
void fillWithBias(const Operand& out, const Product& product) {
  const int64_t zero = 0;
  const bool biased = product.bias != nullptr;
  for (int64_t row = 0; row < elementCount(out) / product.columns; ++row) {
    moveElements(product.outAt(row, 0), 1, biased ? product.bias : &zero, biased ? 1 : 0,
                 product.columns, sizeOf(out.dtype));
  }
}

struct Method {
  void (*multiply)(const Loops& loops, const Product& product);
  int64_t columnMultiple;  // Tasks are cut at multiples of this.
  int64_t tasksPerThread;  // More even out the load, but each has packing or start-up to pay for.
};

Method chooseMethod(const Loops& loops, const Product& product) {
  if (product.dtype() == DType::kInt32) return {multiplyIntegers<int32_t>, 64, 4};
  if (product.dtype() == DType::kInt64) return {multiplyIntegers<int64_t>, 64, 4};
  const bool denseColumns = product.b.rowStride == 1;
  const bool denseRows = product.b.columnStride == 1 && product.b.rowStride > 0;
  if (product.rows <= kFewRows && denseColumns) return {multiplyFewRows, kMaxLanes, 2};
  if (product.rows <= kFewRows && denseRows) return {multiplyFewRows, 64, 1};

  const bool wide = product.columns > product.rows && product.dtype() == DType::kFloat32;
  if (wide && product.rows <= kShortRows && denseColumns) return {multiplyShort, 48, 2};
  if (wide && product.rows <= kUnpackedRows && denseRows && product.a.columnStride == 1) {
    return {multiplyUnpacked, loops.panelWidth, 1};
  }
  // Any other `a` is copied again by each task.
  const bool direct = product.dtype() == DType::kFloat32 && product.a.columnStride == 1;
  return {multiplyPacked, loops.panelWidth, direct ? 4 : 1};
}

bool dividesByDepth(const Product& product) {
  const double work = static_cast<double>(product.columns) * static_cast<double>(product.depth);
  return isFloat(product.dtype()) && product.rows <= kFewRows && product.b.columnStride == 1 &&
         product.columns <= kShortColumns && product.depth >= 256 && work >= kProductGrain;
}

Matrix lastMatrix(const Operand& view) {
  return {view.data, view.dtype, view.strides[view.rank - 2], view.strides[view.rank - 1]};
}

// The product of the batch's first matrices.
Product firstProduct(const Launch& launch) {
  const Operand& out = launch.operands[0];
  const Operand& a = launch.operands[1];
  const Operand& b = launch.operands[2];
  const Operand& bias = launch.operands[3];
  const int64_t columns = out.shape[out.rank - 1];
  return {out.data,
          columns,
          lastMatrix(a),
          lastMatrix(b),
          bias.kind == Operand::Kind::kView ? bias.data : nullptr,
          out.shape[out.rank - 2],
          columns,
          a.shape[a.rank - 1]};
}

// A batch that shares `b` is one taller product, if the rows of `a` are evenly spaced through it.
void foldBatch(Product& product, Layout<3>& batch) {
  if (batch.count == 1 || batch.rank > 1 || batch.strides[2][0] != 0) return;
  if (product.rows == 1) product.a.rowStride = batch.strides[1][0];
  if (batch.strides[1][0] != product.rows * product.a.rowStride) return;
  product.rows *= batch.count;
  batch.count = batch.shape[0] = 1;
}

// A column of results lies in memory as a row does, and a row has the faster method.
void transposeColumn(Product& product, Layout<3>& batch) {
  product = {product.out, product.rows, product.b.transposed(), product.a.transposed(), nullptr,
             1,           product.rows, product.depth};
  std::swap_ranges(batch.strides[1], batch.strides[1] + batch.rank, batch.strides[2]);
}

// The result as a grid of tasks.
struct Tiling {
  int64_t down;
  int64_t across;
};

// Columns are divided first, so that no two threads pack the same part of `b`.
Tiling divide(const Product& product, const Method& method, int64_t parts) {
  constexpr int64_t kFewestRows = 4 * kRowMultiple;
  if (parts <= 1) return {1, 1};
  const int64_t across = std::min(parts, divideUp(product.columns, method.columnMultiple));
  return {std::min(parts / across, divideUp(product.rows, kFewestRows)), across};
}

void matmul(const Launch& launch) {
  const Operand& out = launch.operands[0];
  Product first = firstProduct(launch);
  if (first.depth == 0) {
    fillWithBias(out, first);
    return;
  }
  Layout<3> batch = collapse<3>(launch.operands, out.rank - 2);
  foldBatch(first, batch);
  if (first.columns == 1 && first.bias == nullptr) transposeColumn(first, batch);

  const Loops& inner = loops();
  if (batch.count == 1 && dividesByDepth(first)) {
    multiplyFewRowsByDepth(inner, first);
    return;
  }
  const Method method = chooseMethod(inner, first);
  // Reading `b` takes about as long as multiplying eight rows by it.
  const double grains = static_cast<double>(first.rows + 8) * static_cast<double>(first.columns) *
                        static_cast<double>(first.depth) / kProductGrain;
  const int threads = threadCount();
  const int64_t wanted = threads == 1 ? 1 : divideUp(threads * method.tasksPerThread, batch.count);
  const auto parts = static_cast<int64_t>(std::min(static_cast<double>(wanted), grains));
  const Tiling tiling = divide(first, method, parts);
  const int64_t tiles = tiling.down * tiling.across;
  const int64_t grain = grains >= 1 ? 1 : static_cast<int64_t>(std::min(1 / grains, 64.0));

  parallelFor(batch.count * tiles, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const Cursor<3> at(batch, batch.rank, task / tiles);
      Product product = first;
      product.out = advance(first.out, out.dtype, at[0]);
      product.a.data = advance(first.a.data, out.dtype, at[1]);
      product.b.data = advance(first.b.data, out.dtype, at[2]);
      const Range rows = evenShare(first.rows, kRowMultiple, tiling.down, task % tiling.down);
      const Range columns = evenShare(first.columns, method.columnMultiple, tiling.across,
                                      task % tiles / tiling.down);
      method.multiply(inner, product.block(rows.first, columns.first, rows.count, columns.count));
    }
  });
}

const bool kHasMatmul = kernels.add({Kernel::kMatmul}, matmul);

}  // namespace
}  // namespace md::cpu
