// What the host tells the kernels in which each thread works by itself. A layout lists the strides
// of the operands in the order of their fields.
#pragma once

#include <cstdint>

#include "cuda/bad_index.h"
#include "kernels/dtype.h"
#include "kernels/layout.h"
#include "kernels/optimizers.h"

namespace md::cuda {

// A view, or when `data` is null a constant, as the bits of the type that the kernel works in.
struct Source {
  const void* data;
  uint64_t constant;
};

struct CopyParameters {
  void* out;
  Source in;
  Layout<2> layout;
  int size;  // Of an element, in bytes.
};

// The widest that copyBits moves at once. A constant is at most half as wide.
constexpr int kMaxCopySize = 16;

struct CastParameters {
  void* out;
  const void* in;
  Layout<2> layout;
  DType outType;
  DType inType;
};

struct WhereParameters {
  void* out;
  const uint8_t* condition;
  Source a;
  Source b;
  Layout<4> layout;
  int size;
};

struct ElementwiseParameters {
  void* out;
  Source a;
  Source b;
  Layout<3> layout;  // For the kernel that takes runs, it counts runs.
  int function;
  DType outType;
  DType inType;
};

// Gather reads the indexed operand and writes the plain one. Scatter does the opposite.
struct IndexingParameters {
  void* plain;
  void* indexed;
  const void* index;
  Layout<3> layout;  // It leaves out the index's own step in `indexed`.
  int64_t indexedSize;
  int64_t indexedStride;
  BadIndex* badIndex;
  DType indexType;
  int size;
};

struct RandomParameters {
  void* out;
  int64_t count;
  uint64_t seed;
  uint64_t draw;
  DType dtype;
};

template <typename Step>
struct OptimizerParameters {
  void* parameter;
  const void* gradient;
  float* state[2];  // SGD's velocity, which may be null, or AdamW's mean and variance.
  int64_t count;
  DType dtype;
  Step step;
};

}  // namespace md::cuda
