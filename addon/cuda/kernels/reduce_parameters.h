// What the host tells the kernels that reduce along a dimension or normalise rows.
#pragma once

#include <cstdint>

#include "kernels/dtype.h"

namespace md::cuda {

// One pass from in[outer, length, inner] to out[outer, parts, inner]. Each result comes from
// `lanes` threads, and the threads of all the parts take turns along `length`, so that neighbours
// read neighbouring elements.
struct ReduceParameters {
  const void* in;
  const int64_t* inPositions;  // For argmax: where an earlier pass found `in`. Otherwise null.
  void* out;                   // Null when only positions are wanted.
  int64_t* outPositions;       // Null when only values are wanted.
  int64_t outer;
  int64_t length;
  int64_t inner;
  int64_t parts;
  int lanes;      // 1, or a whole warp.
  float divisor;  // Of a sum of floats.
  DType inType;
  DType outType;
};

// Softmax and layer norm. A block takes one row at a time, and holds a whole number of warps.
struct RowParameters {
  void* out;
  const void* in;
  const void* weight;
  const void* bias;
  int64_t rows;
  int64_t columns;
  float epsilon;
  DType dtype;
};

}  // namespace md::cuda
