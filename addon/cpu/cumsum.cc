// Running sums. As in PyTorch, floats add up in float64, and integers and bools in int64.
#include <algorithm>
#include <type_traits>

#include "cpu/convert.h"
#include "cpu/kernels.h"
#include "cpu/loops.h"
#include "cpu/thread_pool.h"
#include "kernels/table.h"

namespace md::cpu {
namespace {

// Passes at most kChunk neighbouring elements through next(i, element), which gives the result.
template <typename Value, typename Next>
void scanChunk(const Launch& launch, int64_t offset, int64_t count, Next next) {
  constexpr DType kRead = std::is_same_v<Value, float> ? DType::kFloat32 : DType::kInt64;
  const Operand& out = launch.operands[0];
  const Operand& in = launch.operands[1];
  Value buffer[kChunk];
  const Value* values = readAs(kRead, buffer, advance(in.data, in.dtype, offset), in.dtype, count);
  for (int64_t i = 0; i < count; ++i)
    buffer[i] = static_cast<Value>(next(i, values[i]));
  convert(advance(out.data, out.dtype, offset), out.dtype, buffer, kRead, count);
}

// Along the last dimension.
template <typename Value, typename Total>
void scanRows(const Launch& launch) {
  const Operand& in = launch.operands[1];
  const int64_t length = in.shape[1];
  parallelFor(in.shape[0], itemsPerGrain(kCheapGrain, length), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      Total total = 0;
      for (int64_t at = 0; at < length; at += kChunk) {
        scanChunk<Value>(launch, row * length + at, std::min(kChunk, length - at),
                         [&](int64_t, Value value) { return total += value; });
      }
    }
  });
}

// Along any other dimension: a band of columns at a time, so that memory is read in order.
template <typename Value, typename Total>
void scanColumns(const Launch& launch) {
  const Operand& in = launch.operands[1];
  const int64_t length = in.shape[1];
  const int64_t columns = in.shape[2];
  const int64_t bands = divideUp(columns, kChunk);
  const int64_t grain = itemsPerGrain(kCheapGrain, length * std::min(columns, kChunk));
  parallelFor(in.shape[0] * bands, grain, [&](int64_t begin, int64_t end) {
    for (int64_t band = begin; band < end; ++band) {
      const int64_t first = band % bands * kChunk;
      const int64_t width = std::min(kChunk, columns - first);
      Total totals[kChunk];
      std::fill_n(totals, width, Total{0});
      for (int64_t row = 0; row < length; ++row) {
        scanChunk<Value>(launch, (band / bands * length + row) * columns + first, width,
                         [&](int64_t i, Value value) { return totals[i] += value; });
      }
    }
  });
}

template <typename Value, typename Total>
void scan(const Launch& launch) {
  if (launch.operands[1].shape[2] == 1) {
    scanRows<Value, Total>(launch);
  } else {
    scanColumns<Value, Total>(launch);
  }
}

void cumsum(const Launch& launch) {
  if (isFloat(launch.operands[1].dtype)) {
    scan<float, double>(launch);
  } else {
    scan<int64_t, uint64_t>(launch);  // Unsigned, so that overflow wraps.
  }
}

const bool kHasCumsum = kernels.add({Kernel::kCumsum}, cumsum);

}  // namespace
}  // namespace md::cpu
