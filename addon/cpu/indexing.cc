// Gather and scatter, and the check of scores, which is reported as a bad index is.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/convert.h"
#include "cpu/kernels.h"
#include "cpu/loops.h"
#include "cpu/thread_pool.h"
#include "kernels/catalog.h"

namespace md::cpu {
namespace {

MD_INLINE int64_t indexAt(const Operand& index, int64_t outer, int64_t position, int64_t size) {
  const int64_t offset = outer * index.strides[0] + position * index.strides[1];
  const int64_t value = index.dtype == DType::kInt32
                            ? static_cast<const int32_t*>(index.data)[offset]
                            : static_cast<const int64_t*>(index.data)[offset];
  if (value < 0 || value >= size) throw IndexError(value, size);
  return value;
}

// Done before any work, so that the first bad index is the one reported, and nothing is written.
void checkIndices(const Operand& index, int64_t size) {
  const int64_t distinct = index.strides[0] == 0 ? 1 : index.shape[0];
  for (int64_t outer = 0; outer < distinct; ++outer) {
    for (int64_t position = 0; position < index.shape[1]; ++position) {
      indexAt(index, outer, position, size);
    }
  }
}

// Moves the rows [first, last) of the index at one value of `outer`: for gather from the indexed
// places, and for scatter to them. With kBytes, a row is one element of that size, which is far too
// short to pay for a call.
template <bool kGathers, int kBytes>
void moveRows(const Launch& launch, int64_t outer, int64_t first, int64_t last) {
  // Copies, since a write to `out` could otherwise change them, for all that the compiler knows.
  const Operand out = launch.operands[0];
  const Operand source = launch.operands[1];
  const Operand index = launch.operands[2];
  const int64_t size = kGathers ? source.shape[1] : out.shape[1];
  const int64_t inner = kBytes > 0 ? 1 : out.shape[2];
  const int64_t bytes = kBytes > 0 ? kBytes : sizeOf(out.dtype);
  char* const outRows = static_cast<char*>(out.data) + outer * out.shape[1] * inner * bytes;
  const char* sourceRows =
      static_cast<const char*>(source.data) + outer * source.strides[0] * bytes;

  for (int64_t position = first; position < last; ++position) {
    const int64_t chosen = indexAt(index, outer, position, size);
    char* to = outRows + (kGathers ? position : chosen) * inner * bytes;
    const char* from = sourceRows + (kGathers ? chosen : position) * source.strides[1] * bytes;
    if constexpr (kBytes > 0) {
      memcpy(to, from, kBytes);
    } else {
      moveElements(to, 1, from, source.strides[2], inner, bytes);
    }
  }
}

template <bool kGathers>
auto moverFor(const Operand& out) {
  if (out.shape[2] > 1) return moveRows<kGathers, 0>;
  switch (sizeOf(out.dtype)) {
    case 1:
      return moveRows<kGathers, 1>;
    case 2:
      return moveRows<kGathers, 2>;
    case 4:
      return moveRows<kGathers, 4>;
    default:
      return moveRows<kGathers, 8>;
  }
}

// Finding a row costs about as much as copying this many elements.
constexpr int64_t kRowCost = 4;

void gather(const Launch& launch) {
  const Operand& out = launch.operands[0];
  const int64_t count = out.shape[1];
  checkIndices(launch.operands[2], launch.operands[1].shape[1]);

  const auto move = moverFor<true>(out);
  const int64_t grain = itemsPerGrain(kCheapGrain, out.shape[2] + kRowCost);
  parallelFor(out.shape[0] * count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t outer = begin / count; outer * count < end; ++outer) {
      const int64_t start = outer * count;
      move(launch, outer, std::max<int64_t>(begin - start, 0), std::min(end - start, count));
    }
  });
}

// One thread takes all the rows that may have the same place, so the last of them stays.
void scatter(const Launch& launch) {
  const Operand& out = launch.operands[0];
  const int64_t count = launch.operands[1].shape[1];
  checkIndices(launch.operands[2], out.shape[1]);

  const auto move = moverFor<false>(out);
  const int64_t grain = itemsPerGrain(kCheapGrain, count * (out.shape[2] + kRowCost));
  parallelFor(out.shape[0], grain, [&](int64_t begin, int64_t end) {
    for (int64_t outer = begin; outer < end; ++outer)
      move(launch, outer, 0, count);
  });
}

// Rows may repeat, so threads divide the columns instead, and each sum is made in index order.
void scatterAdd(const Launch& launch) {
  constexpr int64_t kBand = 256;
  const Operand& out = launch.operands[0];
  const Operand& source = launch.operands[1];
  const Operand& index = launch.operands[2];
  const int64_t size = out.shape[1];
  const int64_t inner = out.shape[2];
  const int64_t count = source.shape[1];
  checkIndices(index, size);

  const int64_t bands = divideUp(inner, kBand);
  const int64_t grain = itemsPerGrain(kCheapGrain, count * std::min(inner, kBand));
  parallelFor(out.shape[0] * bands, grain, [&](int64_t begin, int64_t end) {
    for (int64_t band = begin; band < end; ++band) {
      const int64_t outer = band / bands;
      const int64_t first = band % bands * kBand;
      const int64_t last = std::min(first + kBand, inner);
      for (int64_t position = 0; position < count; ++position) {
        const int64_t row = outer * size + indexAt(index, outer, position, size);
        float* sums = static_cast<float*>(out.data) + row * inner;
        const float* terms = static_cast<const float*>(source.data) + outer * source.strides[0] +
                             position * source.strides[1];
        for (int64_t i = first; i < last; ++i)
          sums[i] += terms[i * source.strides[2]];
      }
    }
  });
}

void checkScores(const Launch& launch) {
  const auto* scores = static_cast<const float*>(launch.operands[0].data);
  for (int64_t i = 0; i < launch.operands[0].shape[0]; ++i) {
    if (!std::isfinite(scores[i])) throw IndexError(scores[i] < 0 ? 1 : 0, -1);
  }
}

const bool kHasCheckScores = kernels.add({Kernel::kCheckScores}, checkScores);
const bool kHasGather = kernels.add({Kernel::kGather}, gather);
const bool kHasScatter = kernels.add({Kernel::kScatter}, scatter);
const bool kHasScatterAdd = kernels.add({Kernel::kScatterAdd}, scatterAdd);

}  // namespace
}  // namespace md::cpu
