// Copies strided matrices of any float dtype into the float32 layouts that the products read.
#pragma once

#include "cpu/simd/vector.h"

namespace md::cpu {
namespace {

// Contiguous rows are packed this many at a time from end to end, while the next are fetched.
constexpr int64_t kRowsAhead = 8;

template <typename Stored>
void copyRows(float* out, int64_t outStride, const Stored* in, int64_t rowStride, int64_t rows,
              int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; i += kLanes) {
      const Vector values = loadUpTo(in + row * rowStride + i, columns - i);
      prefetch(in, (row + kRowsAhead) * rowStride + i);
      storeUpTo(out + row * outStride + i, values, columns - i);
    }
  }
}

// For a source whose columns are contiguous.
template <typename Stored>
void copyColumns(float* out, int64_t outStride, const Stored* in, int64_t columnStride,
                 int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t width = std::min(kLanes, columns - column);
    for (int64_t row = 0; row < rows; row += kLanes) {
      const int64_t height = std::min(kLanes, rows - row);
      const Stored* source = in + column * columnStride + row;
      float* target = out + row * outStride + column;
      if (width == kLanes && height == kLanes) {
        Vector square[kLanes];
        MD_UNROLL
        for (int64_t i = 0; i < kLanes; ++i) {
          square[i] = load(source + i * columnStride);
          prefetch(source, (i + kLanes) * columnStride);
        }
        transpose(square);
        MD_UNROLL
        for (int64_t i = 0; i < kLanes; ++i)
          store(target + i * outStride, square[i]);
      } else {
        Vector square[kLanes] = {};
        for (int64_t i = 0; i < width; ++i)
          square[i] = loadUpTo(source + i * columnStride, height);
        transpose(square);
        for (int64_t i = 0; i < height; ++i)
          storeUpTo(target + i * outStride, square[i], width);
      }
    }
  }
}

template <typename Stored>
void copyStored(float* out, int64_t outStride, const Matrix& in, int64_t rows, int64_t columns) {
  const auto* data = static_cast<const Stored*>(in.data);
  if (in.columnStride == 1) {
    copyRows(out, outStride, data, in.rowStride, rows, columns);
  } else if (in.rowStride == 1) {
    copyColumns(out, outStride, data, in.columnStride, rows, columns);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        out[row * outStride + column] = widen(data[row * in.rowStride + column * in.columnStride]);
      }
    }
  }
}

inline void copyMatrix(float* out, int64_t outStride, const Matrix& in, int64_t rows,
                       int64_t columns) {
  if (in.dtype == DType::kFloat32) copyStored<float>(out, outStride, in, rows, columns);
  if (in.dtype == DType::kFloat16) copyStored<Half>(out, outStride, in, rows, columns);
  if (in.dtype == DType::kBFloat16) copyStored<BFloat16>(out, outStride, in, rows, columns);
}

// Cuts `b` into panels of kPanelWidth columns, each dense. The last is as narrow as whole vectors
// allow, and padded with zeros.
inline void pack(float* packed, const Matrix& b, int64_t depth, int64_t columns) {
  const int64_t step = b.columnStride == 1 ? kRowsAhead : depth;
  for (int64_t row = 0; row < depth; row += step) {
    const int64_t rows = std::min(step, depth - row);
    for (int64_t column = 0; column < columns; column += kPanelWidth) {
      const int64_t width = std::min(kPanelWidth, columns - column);
      const int64_t stride = roundUp(width, kLanes);
      float* panel = packed + column * depth + row * stride;
      if (width < stride) {
        for (int64_t i = 1; i <= rows; ++i)
          store(panel + i * stride - kLanes, Vector{});
      }
      copyMatrix(panel, stride, b.from(row, column), rows, width);
    }
  }
}

// Writes one vector of each row of a panel, from `count` columns.
template <typename Stored>
void gatherVectors(float* out, int64_t outStride, const Stored* in, const int64_t* rowOffsets,
                   const int64_t* columnOffsets, int64_t depth, int64_t count) {
  // Lanes past the last column repeat it. Their sums are never stored.
  int64_t offsets[kLanes];
  bool contiguous = true;
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    offsets[lane] = columnOffsets[std::min(lane, count - 1)];
    contiguous = contiguous && offsets[lane] == offsets[0] + lane;
  }
  if (contiguous) {
    for (int64_t k = 0; k < depth; ++k)
      store(out + k * outStride, load(in + rowOffsets[k] + offsets[0]));
    return;
  }
  for (int64_t k = 0; k < depth; ++k) {
    const Stored* row = in + rowOffsets[k];
    Stored lanes[kLanes];
    MD_UNROLL
    for (int64_t lane = 0; lane < kLanes; ++lane)
      lanes[lane] = row[offsets[lane]];
    store(out + k * outStride, load(lanes));
  }
}

template <typename Stored>
void gatherStored(float* packed, const void* data, Offsets offsets, int64_t depth,
                  int64_t columns) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t panel = column - column % kPanelWidth;
    const int64_t stride = roundUp(std::min(kPanelWidth, columns - panel), kLanes);
    gatherVectors(packed + panel * depth + (column - panel), stride,
                  static_cast<const Stored*>(data), offsets.rows, offsets.columns + column, depth,
                  columns - column);
  }
}

inline void gather(float* packed, const void* data, DType dtype, Offsets offsets, int64_t depth,
                   int64_t columns) {
  if (dtype == DType::kFloat32) gatherStored<float>(packed, data, offsets, depth, columns);
  if (dtype == DType::kFloat16) gatherStored<Half>(packed, data, offsets, depth, columns);
  if (dtype == DType::kBFloat16) gatherStored<BFloat16>(packed, data, offsets, depth, columns);
}

}  // namespace
}  // namespace md::cpu
