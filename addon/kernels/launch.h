// What a back end is asked to compute. TypeScript has already settled shapes, broadcasting and
// dtypes, so a kernel never promotes, broadcasts or allocates its result.
#pragma once

#include <cstdint>

#include "kernels/dtype.h"

namespace md {

// Defined in table.h, which only the files that name a kernel include.
enum class Kernel : int32_t;

constexpr int kMaxRank = 8;
constexpr int kMaxOperands = 8;
constexpr int kMaxScalars = 8;

// A strided view of a buffer, or a number that stands for a tensor full of it.
struct Operand {
  enum class Kind : int32_t { kAbsent, kView, kConstant };

  Kind kind;
  DType dtype;
  int rank;
  void* data;  // The first element, as a host or device address. Null when there is none.
  double constant;
  int64_t shape[kMaxRank];
  int64_t strides[kMaxRank];  // In elements. Never negative; 0 repeats an element.
};

// A call of one row of table.h, whose operands and scalars are in the order of that row.
struct Launch {
  Kernel kernel;
  int function;  // The row of elementwise.h for kElementwise, and otherwise 0.
  Operand operands[kMaxOperands];
  double scalars[kMaxScalars];
};

}  // namespace md
