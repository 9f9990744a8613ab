// The rotary position embedding.
#include <algorithm>

#include "cpu/convert.h"
#include "cpu/kernels.h"
#include "cpu/loops.h"
#include "cpu/scratch.h"
#include "cpu/thread_pool.h"
#include "cpu/walk.h"

namespace md::cpu {
namespace {

void rotate(const Launch& launch) {
  const Operand& out = launch.operands[0];
  const Operand& in = launch.operands[1];
  const int leading = in.rank - 2;
  const int64_t length = in.shape[leading];
  const int64_t size = in.shape[leading + 1];
  const int64_t pairs = size / 2;
  const bool interleaved = launch.scalars[0] != 0;
  const Layout<1> matrices = collapse<1>(&in, leading);
  // Rows go in groups that stay in the level 1 cache from one pass to the next.
  const int64_t group = std::min(itemsPerGrain(kCostlyGrain / 2, size), length);
  const Loops& inner = loops();

  const int64_t grain = itemsPerGrain(kCheapGrain, size);
  parallelFor(matrices.count * length, grain, [&](int64_t begin, int64_t end) {
    const Scratch scratch(2 * group * size);
    float* const rows = scratch.data();
    for (int64_t row = begin; row < end;) {
      const int64_t position = row % length;
      const int64_t count = std::min({group, length - position, end - row});
      const auto readTable = [&](const Operand& table, float* buffer) {
        const void* first = advance(table.data, table.dtype, position * pairs);
        return readFloats(buffer, first, table.dtype, count * pairs);
      };
      const float* cos = readTable(launch.operands[2], rows + group * size);
      const float* sin = readTable(launch.operands[3], rows + group * (size + pairs));

      const int64_t offset = Cursor<1>(matrices, matrices.rank, row / length)[0];
      const Matrix source{advance(in.data, in.dtype, offset), in.dtype, in.strides[leading],
                          in.strides[leading + 1]};
      inner.copyMatrix(rows, size, source.from(position, 0), count, size);
      for (int64_t i = 0; i < count; ++i)
        inner.rotate(rows + i * size, cos + i * pairs, sin + i * pairs, pairs, interleaved);
      convert(advance(out.data, out.dtype, row * size), out.dtype, rows, DType::kFloat32,
              count * size);
      row += count;
    }
  });
}

const bool kHasRotary = kernels.add({Kernel::kRotary}, rotate);

}  // namespace
}  // namespace md::cpu
