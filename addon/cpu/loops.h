// The inner loops, which simd/ builds once for each instruction set. They run on one thread, and on
// dense float32 unless they say otherwise. The rest of this folder cuts launches up to fit them.
#pragma once

#include <cstdint>

#include "kernels/dtype.h"
#include "kernels/elementwise.h"
#include "kernels/optimizers.h"
#include "kernels/quantization.h"

namespace md::cpu {

inline void* advance(void* data, DType dtype, int64_t elements) {
  return static_cast<char*>(data) + elements * sizeOf(dtype);
}

inline const void* advance(const void* data, DType dtype, int64_t elements) {
  return static_cast<const char*>(data) + elements * sizeOf(dtype);
}

// A strided matrix whose sizes are given elsewhere.
struct Matrix {
  const void* data;
  DType dtype;
  int64_t rowStride;
  int64_t columnStride;

  Matrix from(int64_t row, int64_t column) const {
    const void* corner = advance(data, dtype, row * rowStride + column * columnStride);
    return {corner, dtype, rowStride, columnStride};
  }

  Matrix transposed() const { return {data, dtype, columnStride, rowStride}; }
};

// Lays out a matrix that strides cannot: element (i, j) is rows[i] + columns[j] elements in.
struct Offsets {
  const int64_t* rows = nullptr;
  const int64_t* columns = nullptr;
};

// out[rows, columns] = a[rows, depth] b[depth, columns] + addend.
struct BlockProduct {
  float* out;
  int64_t outStride;
  const float* a;
  int64_t aStride;
  const float* b;
  int64_t bStride;  // 0 if Loops::pack laid it out. Otherwise its columns must fill whole panels.
  const float* addend;  // May be null, or `out`.
  int64_t addendStride;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

// The floats in the widest vector of any instruction set.
constexpr int64_t kMaxLanes = 16;

// A block of a product's input: each value is about the scale times its code.
struct RoundedBlock {
  int16_t codes[kBlockValues];  // In the order of simd/codes.h.
  float scale;
  int32_t nibbleCorrection;  // Takes kNibbleOffset out of a dot product with these codes.
};

// out[rows, columns] = input weight^T, for a weight in the blocks of kernels/quantization.h.
struct QuantizedProduct {
  float* out;
  int64_t outStride;
  const RoundedBlock* input;
  const uint8_t* weight;
  int bits;
  int64_t rows;
  int64_t columns;
  int64_t blocks;  // In a row of the input or of the weight.
};

// Loops::multiplyQuantized needs rows of `out` that are a multiple of this long, and this much
// scratch memory for each block in a row.
constexpr int64_t kQuantizedColumns = 2 * kMaxLanes;
constexpr int64_t kPanelBlockFloats = 17 * kQuantizedColumns;

// The lines of `b` that a product with one row reads side by side. Memory is fastest with several
// streams in flight.
constexpr int kStreams = 8;

// Attention takes the largest score to be at least this, so that -inf minus it is not NaN.
constexpr float kLowestScore = -0x1.fffffep127F;

// A row of the elementwise table. `out` may be an input.
using MapLoop = void (*)(void* out, const void* a, const void* b, int64_t count);

// out[columns] += x[depth] b[depth, columns].
using RowLoop = void (*)(float* out, const float* x, const Matrix& b, int64_t depth,
                         int64_t columns, bool fetchAhead);

struct Loops {
  const char* name;
  int64_t panelWidth;  // The columns that `multiply` computes at once.
  int64_t packFloats;  // How much packed data stays in the level 2 cache of such processors.

  MapLoop map[kFunctionCount];
  void (*choose)(void* out, const Bool* condition, const void* a, const void* b, int64_t count,
                 int64_t elementSize);
  // To and from either half type.
  void (*widenHalves)(float* out, const void* in, DType dtype, int64_t count);
  void (*narrowToHalves)(void* out, DType dtype, const float* in, int64_t count);

  double (*sum)(const float* in, int64_t count);
  float (*max)(const float* in, int64_t count);  // NaN if any element is.
  // `out` may be `in`.
  void (*softmax)(float* out, const float* in, int64_t rows, int64_t columns);
  void (*logSoftmax)(float* out, const float* in, int64_t rows, int64_t columns);
  void (*layerNorm)(float* out, const float* in, int64_t rows, int64_t columns, const float* weight,
                    const float* bias, float epsilon);
  void (*rmsNorm)(float* out, const float* in, int64_t rows, int64_t columns, const float* weight,
                  float epsilon);

  // For attention. A panel is lines of `panelWidth` floats, with a lane for each query.
  // out[rows] = out keep + a[rows, depth] panel[depth], in lines. A null `keep` stands for 0.
  void (*multiplyPanel)(float* out, const Matrix& a, const float* panel, int64_t rows,
                        int64_t depth, const float* keep);
  // Turns `keys` lines of scores into weights, and updates the lines `largest` and `total` of a
  // running softmax. `keep` gets the factor by which the earlier weights shrank.
  void (*softmaxPanel)(float* scores, int64_t keys, float* largest, float* total, float* keep);
  // Turns a row of scores into weights, relative to the largest, which it returns.
  float (*exponentiate)(float* scores, int64_t count);
  void (*rotate)(float* row, const float* cos, const float* sin, int64_t pairs, bool interleaved);

  // From here to combineRows, a Matrix is of any float dtype.
  void (*copyMatrix)(float* out, int64_t outStride, const Matrix& in, int64_t rows,
                     int64_t columns);
  // Needs room for `depth` times `columns`, rounded up to kMaxLanes.
  void (*pack)(float* packed, const Matrix& b, int64_t depth, int64_t columns);
  // As `pack`.
  void (*gather)(float* packed, const void* b, DType dtype, Offsets offsets, int64_t depth,
                 int64_t columns);
  void (*multiply)(const BlockProduct& product);
  RowLoop dotColumns;   // For contiguous columns in `b`.
  RowLoop combineRows;  // For contiguous rows.

  void (*roundBlocks)(RoundedBlock* out, const float* in, int64_t blocks);
  // For a few rows, and for many.
  void (*dotQuantized)(const QuantizedProduct& product);
  void (*multiplyQuantized)(const QuantizedProduct& product, float* scratch);

  // For winograd.cc. Each `width` is whole vectors, and each side with a planeStride is 16 planes.
  // From [channels, 3, 3, width] to planes of [channels, width].
  void (*transformFilters)(float* out, int64_t planeStride, const float* in, int64_t channels,
                           int64_t width);
  // From four rows of [2 * tiles + 2, width] to planes of [tiles, width].
  void (*transformPatches)(float* out, int64_t planeStride, const float* in, int64_t rowStride,
                           int64_t tiles, int64_t width);
  // From planes of [tiles, width] to [2, columns, width].
  void (*transformSums)(float* out, int64_t columns, const float* in, int64_t planeStride,
                        int64_t width);

  // Each writes `blocks` whole random blocks, starting with number `first`.
  void (*uniform)(float* out, uint64_t seed, uint64_t draw, int64_t first, int64_t blocks,
                  DType dtype);
  void (*normal)(float* out, uint64_t seed, uint64_t draw, int64_t first, int64_t blocks);

  // `velocity` may be null.
  void (*sgd)(SgdStep step, float* parameter, const float* gradient, float* velocity,
              int64_t count);
  void (*adamW)(AdamWStep step, float* parameter, const float* gradient, float* mean,
                float* variance, int64_t count);
};

extern const Loops kPortableLoops;
#ifdef __x86_64__
extern const Loops kAvx2Loops;
extern const Loops kAvx512Loops;
#elif defined(__aarch64__)
extern const Loops kNeonLoops;
#endif

// Those of the instruction set in use.
const Loops& loops();

}  // namespace md::cpu
