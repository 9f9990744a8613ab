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

int64_t indexAt(const Operand& index, int64_t outer, int64_t position, int64_t size) {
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

// Copies `count` elements of `size` bytes to a dense row. A row of one is common, and far too short
// to pay for a call.
inline void moveRow(void* out, const void* in, int64_t inStride, int64_t count, int64_t size) {
  if (count == 1 && size == 4) {
    memcpy(out, in, 4);
  } else if (count == 1 && size == 8) {
    memcpy(out, in, 8);
  } else {
    moveElements(out, 1, in, inStride, count, size);
  }
}

void gather(const Launch& launch) {
  const Operand& out = launch.operands[0];
  const Operand& source = launch.operands[1];
  const Operand& index = launch.operands[2];
  const int64_t count = out.shape[1];
  const int64_t inner = out.shape[2];
  const int64_t size = source.shape[1];
  const int64_t bytes = sizeOf(out.dtype);
  checkIndices(index, size);

  // Finding a row costs about as much as copying a few elements.
  const int64_t grain = itemsPerGrain(kCheapGrain, inner + 4);
  parallelFor(out.shape[0] * count, grain, [&](int64_t begin, int64_t end) {
    int64_t outer = begin / count;
    int64_t position = begin % count;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t chosen = indexAt(index, outer, position, size);
      const int64_t offset = outer * source.strides[0] + chosen * source.strides[1];
      moveRow(static_cast<char*>(out.data) + row * inner * bytes,
              static_cast<const char*>(source.data) + offset * bytes, source.strides[2], inner,
              bytes);
      if (++position < count) continue;
      position = 0;
      ++outer;
    }
  });
}

// One thread takes all the rows that may have the same place, so the last of them stays.
void scatter(const Launch& launch) {
  const Operand& out = launch.operands[0];
  const Operand& source = launch.operands[1];
  const Operand& index = launch.operands[2];
  const int64_t size = out.shape[1];
  const int64_t inner = out.shape[2];
  const int64_t count = source.shape[1];
  const int64_t bytes = sizeOf(out.dtype);
  checkIndices(index, size);

  const int64_t grain = itemsPerGrain(kCheapGrain, count * (inner + 4));
  parallelFor(out.shape[0], grain, [&](int64_t begin, int64_t end) {
    for (int64_t outer = begin; outer < end; ++outer) {
      for (int64_t position = 0; position < count; ++position) {
        const int64_t row = outer * size + indexAt(index, outer, position, size);
        const int64_t offset = outer * source.strides[0] + position * source.strides[1];
        moveRow(static_cast<char*>(out.data) + row * inner * bytes,
                static_cast<const char*>(source.data) + offset * bytes, source.strides[2], inner,
                bytes);
      }
    }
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
