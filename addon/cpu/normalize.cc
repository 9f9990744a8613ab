// Softmax, log-softmax, and the layer and RMS norms.
#include <algorithm>

#include "cpu/convert.h"
#include "cpu/kernels.h"
#include "cpu/loops.h"
#include "cpu/scratch.h"
#include "cpu/thread_pool.h"
#include "kernels/layout.h"

namespace md::cpu {
namespace {

void normalize(const Launch& launch) {
  const Operand& out = launch.operands[0];
  const Operand& in = launch.operands[1];
  const DType dtype = out.dtype;
  const bool halves = dtype != DType::kFloat32;
  const int64_t columns = out.shape[out.rank - 1];
  const auto epsilon = static_cast<float>(launch.scalars[0]);
  // Rows go in groups that stay in the level 1 cache through their several passes.
  const int64_t group = itemsPerGrain(kCostlyGrain, columns);
  const Loops& inner = loops();

  parallelFor(elementCount(out) / columns, group, [&](int64_t begin, int64_t end) {
    const Scratch scratch(halves ? (2 + group) * columns : 0);
    float* const buffer = halves ? scratch.data() + 2 * columns : nullptr;
    const auto readVector = [&](const Operand& vector, int64_t slot) {
      float* place = halves ? scratch.data() + slot * columns : nullptr;
      return isView(vector) ? readFloats(place, vector.data, dtype, columns) : nullptr;
    };
    const float* weight = readVector(launch.operands[2], 0);
    const float* bias = readVector(launch.operands[3], 1);

    for (int64_t row = begin; row < end; row += group) {
      const int64_t rows = std::min(group, end - row);
      const int64_t count = rows * columns;
      const float* source =
          readFloats(buffer, advance(in.data, dtype, row * columns), dtype, count);
      void* place = advance(out.data, dtype, row * columns);
      float* result = halves ? buffer : static_cast<float*>(place);
      if (launch.kernel == Kernel::kRmsNorm) {
        inner.rmsNorm(result, source, rows, columns, weight, epsilon);
      } else if (launch.kernel == Kernel::kLayerNorm) {
        inner.layerNorm(result, source, rows, columns, weight, bias, epsilon);
      } else if (launch.kernel == Kernel::kSoftmax) {
        inner.softmax(result, source, rows, columns);
      } else {
        inner.logSoftmax(result, source, rows, columns);
      }
      if (halves) convert(place, dtype, result, DType::kFloat32, count);
    }
  });
}

const bool kHasNormalizations = kernels.add(
    {Kernel::kSoftmax, Kernel::kLogSoftmax, Kernel::kLayerNorm, Kernel::kRmsNorm}, normalize);

}  // namespace
}  // namespace md::cpu
