// Packing and unpacking weights, and products with packed ones.
#include <algorithm>

#include "cpu/convert.h"
#include "cpu/kernels.h"
#include "cpu/loops.h"
#include "cpu/scratch.h"
#include "cpu/thread_pool.h"
#include "kernels/layout.h"
#include "kernels/quantization.h"

namespace md::cpu {
namespace {

constexpr int64_t kChunkBlocks = kChunk / kBlockValues;

// Calls visit(first, count) on all threads, for runs of blocks that fit a buffer of kChunk.
template <typename Visit>
void forEachChunk(int64_t blocks, const Visit& visit) {
  parallelFor(blocks, kCheapGrain / kBlockValues, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kChunkBlocks) {
      visit(first, std::min(kChunkBlocks, end - first));
    }
  });
}

const float* readBlocks(float* buffer, const Operand& in, int64_t first, int64_t count) {
  const void* start = advance(in.data, in.dtype, first * kBlockValues);
  return readFloats(buffer, start, in.dtype, count * kBlockValues);
}

template <int kBits>
void quantizeAs(const Operand& out, const Operand& in) {
  forEachChunk(elementCount(in) / kBlockValues, [&](int64_t first, int64_t count) {
    float buffer[kChunk];
    const float* values = readBlocks(buffer, in, first, count);
    uint8_t* blocks = static_cast<uint8_t*>(out.data) + first * blockBytes(kBits);
    for (int64_t block = 0; block < count; ++block) {
      quantizeBlock<kBits>(blocks + block * blockBytes(kBits), values + block * kBlockValues);
    }
  });
}

template <int kBits>
void dequantizeAs(const Operand& out, const Operand& in) {
  forEachChunk(elementCount(out) / kBlockValues, [&](int64_t first, int64_t count) {
    float values[kChunk];
    for (int64_t block = 0; block < count; ++block) {
      const auto* packed =
          static_cast<const uint8_t*>(in.data) + (first + block) * blockBytes(kBits);
      const float scale = widen(scaleOf(packed));
      // Q4_0 keeps a block's halves in the same bytes, and this way each loop vectorises.
      constexpr int kHalf = kBlockValues / 2;
      float* low = values + block * kBlockValues;
      for (int i = 0; i < kHalf; ++i) {
        low[i] = scale * static_cast<float>(codeOf<kBits>(packed, i));
        low[i + kHalf] = scale * static_cast<float>(codeOf<kBits>(packed, i + kHalf));
      }
    }
    void* start = advance(out.data, out.dtype, first * kBlockValues);
    convert(start, out.dtype, values, DType::kFloat32, count * kBlockValues);
  });
}

void quantize(const Launch& launch) {
  const auto run = launch.scalars[0] == 8 ? quantizeAs<8> : quantizeAs<4>;
  run(launch.operands[0], launch.operands[1]);
}

void dequantize(const Launch& launch) {
  const auto run = launch.scalars[0] == 8 ? dequantizeAs<8> : dequantizeAs<4>;
  run(launch.operands[0], launch.operands[1]);
}

// Up to this many rows, reading the weight where it lies beats laying it out in panels.
constexpr int64_t kDotRows = 3;

// The rows of `a` that are rounded at a time. Each band unpacks the whole weight again.
constexpr int64_t kBandRows = 512;

// The product of some consecutive rows of `a`, once they are rounded. It copies what it needs of
// the launch, since each cache line that another thread has to fetch delays a small product.
class Band {
 public:
  Band(const Launch& launch, int64_t firstRow, int64_t rows, const RoundedBlock* input)
      : input_(input),
        weight_(static_cast<const uint8_t*>(launch.operands[2].data)),
        bias_(launch.operands[3].data),
        rows_(rows),
        columns_(launch.operands[0].shape[1]),
        blocks_(launch.operands[1].shape[1] / kBlockValues),
        bits_(static_cast<int>(launch.scalars[0])),
        dtype_(launch.operands[0].dtype),
        out_(advance(launch.operands[0].data, dtype_, firstRow * columns_)) {}

  void multiplyByDots() const {
    // Memory is read fastest in long runs, so a thread gets only two. One that finishes early can
    // then take a late one's second.
    const int64_t depth = blocks_ * kBlockValues;
    const int64_t share = std::min(divideUp(columns_, int64_t{2} * threadCount()), kChunk);
    const int64_t wanted = std::max(share, itemsPerGrain(kCheapGrain, depth));
    parallelFor(columns_, roundUp(wanted, kMaxLanes), [*this](int64_t begin, int64_t end) {
      float sums[kDotRows * kChunk];
      for (int64_t column = begin; column < end; column += kChunk) {
        const auto product = part(sums, kChunk, 0, rows_, column, std::min(kChunk, end - column));
        loops().dotQuantized(product);
        finish(product, 0, column);
      }
    });
  }

  // Rows are divided only if there are too few panels, since each part unpacks its panel again.
  void multiplyByPanels() const {
    constexpr int64_t kWidth = kQuantizedColumns;
    constexpr int64_t kRowMultiple = 64;
    const int64_t across = divideUp(columns_, kWidth);
    const int64_t parts = divideUp(int64_t{2} * threadCount(), across);
    const int64_t height = roundUp(divideUp(rows_, parts), kRowMultiple);
    const int64_t down = divideUp(rows_, height);

    parallelFor(across * down, 1, [&](int64_t begin, int64_t end) {
      const Scratch scratch(height * kWidth + blocks_ * kPanelBlockFloats);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t row = task / across * height;
        const int64_t column = task % across * kWidth;
        auto product = part(scratch.data(), kWidth, row, std::min(height, rows_ - row), column,
                            std::min(kWidth, columns_ - column));
        if (product.columns == kWidth && dtype_ == DType::kFloat32) {
          product.out = static_cast<float*>(outAt(row, column));
          product.outStride = columns_;
        }
        loops().multiplyQuantized(product, scratch.data() + height * kWidth);
        finish(product, row, column);
      }
    });
  }

 private:
  void* outAt(int64_t row, int64_t column) const {
    return advance(out_, dtype_, row * columns_ + column);
  }

  QuantizedProduct part(float* sums, int64_t stride, int64_t row, int64_t height, int64_t column,
                        int64_t width) const {
    const uint8_t* weight = weight_ + column * blocks_ * blockBytes(bits_);
    return {sums, stride, input_ + row * blocks_, weight, bits_, height, width, blocks_};
  }

  // Adds the bias to a part's sums, and casts them into the result unless they are there already.
  void finish(const QuantizedProduct& product, int64_t row, int64_t column) const {
    float buffer[kChunk];
    const float* addend = nullptr;
    if (bias_ != nullptr) {
      addend = readFloats(buffer, advance(bias_, dtype_, column), dtype_, product.columns);
    }
    for (int64_t r = 0; r < product.rows; ++r) {
      float* sums = product.out + r * product.outStride;
      if (addend != nullptr) loops().map[kFunctionAdd](sums, sums, addend, product.columns);
      void* target = outAt(row + r, column);
      if (target != sums) convert(target, dtype_, sums, DType::kFloat32, product.columns);
    }
  }

  const RoundedBlock* input_;
  const uint8_t* weight_;
  const void* bias_;  // May be null.
  int64_t rows_;
  int64_t columns_;
  int64_t blocks_;
  int bits_;
  DType dtype_;
  void* out_;
};

void roundInput(RoundedBlock* out, const Operand& in, int64_t firstBlock, int64_t blocks) {
  forEachChunk(blocks, [&](int64_t first, int64_t count) {
    float buffer[kChunk];
    loops().roundBlocks(out + first, readBlocks(buffer, in, firstBlock + first, count), count);
  });
}

void quantizedMatmul(const Launch& launch) {
  constexpr int64_t kRoundedFloats = sizeof(RoundedBlock) / sizeof(float);
  const Operand& a = launch.operands[1];
  const int64_t rows = a.shape[0];
  const int64_t blocks = a.shape[1] / kBlockValues;
  const Scratch scratch(std::min(rows, kBandRows) * blocks * kRoundedFloats);
  auto* input = reinterpret_cast<RoundedBlock*>(scratch.data());

  for (int64_t row = 0; row < rows; row += kBandRows) {
    const int64_t height = std::min(kBandRows, rows - row);
    roundInput(input, a, row * blocks, height * blocks);
    const Band band(launch, row, height, input);
    if (rows <= kDotRows) {
      band.multiplyByDots();
    } else {
      band.multiplyByPanels();
    }
  }
}

const bool kHasQuantize = kernels.add({Kernel::kQuantize}, quantize);
const bool kHasDequantize = kernels.add({Kernel::kDequantize}, dequantize);
const bool kHasQuantizedMatmul = kernels.add({Kernel::kQuantizedMatmul}, quantizedMatmul);

}  // namespace
}  // namespace md::cpu
