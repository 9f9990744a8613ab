// What a back end is asked to compute. TypeScript has already settled shapes, broadcasting and
// dtypes, so a kernel never promotes, broadcasts or allocates its result.
#pragma once

#include <cstdint>

#include "kernels/dtype.h"

namespace md {

constexpr int kMaxRank = 8;
constexpr int kMaxOperands = 5;
constexpr int kMaxScalars = 8;

// A strided window on a buffer, or a number that stands for a tensor full of it.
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

// Operands are listed in order, results first. "Dense" means contiguous and row-major; any other
// operand may have any strides. "Float" is float32, float16 or bfloat16, computed in float32. Any
// size may be 0.
enum class Kernel : int32_t {
  // (out, in): any dtype to any dtype, bit for bit when they are equal. `in` may be a constant.
  kCopy,
  // (out, ...inputs): a row of elementwise.h, chosen by Launch::function. All have one shape, and
  // the inputs one computing dtype. A comparison writes bool, the rest that dtype. Any input may be
  // a constant, which beside half types keeps float32 precision. `out` may be one of the inputs.
  kElementwise,
  // (out, condition, a, b): one shape; a bool condition; `a` and `b` may be constants.
  kWhere,
  // (out[outer, inner], in[outer, length, inner]), both dense. Sum writes int64 for integers and
  // bool, and argmax always. Mean is for floats. Max and argmax need length > 0; NaN wins, then the
  // first of equals.
  kSum,
  kMean,
  kMax,
  kArgmax,
  // (out[rows, columns], in[rows, columns]): dense floats, along each row.
  kSoftmax,
  kLogSoftmax,
  // (out[rows, columns], in[rows, columns], weight[columns], bias[columns]): dense floats.
  // Scalars: epsilon.
  kLayerNorm,
  // (out[...batch, m, n], a[...batch, m, k], b[...batch, k, n], bias[n] or absent): one dtype,
  // float, int32 or int64. `out` and `bias` are dense.
  kMatmul,
  // (out[outer, n, inner], source[outer, size, inner], index[outer, n]):
  // out[o, j, i] = source[o, index[o, j], i]. `out` is dense, and of any dtype. The index is int32
  // or int64; one outside [0, size) is never followed, and is reported as an IndexError.
  kGather,
  // (out[outer, size, inner], source[outer, n, inner], index[outer, n]):
  // out[o, index[o, j], i] += source[o, j, i]. `out` is dense float32, and `source` float32.
  kScatterAdd,
  // (out[n]): dense floats, in [0, 1) or standard normal, the same bits on every back end.
  // Scalars: the seed and the number of the draw, both whole and below 2^53.
  kUniform,
  kNormal,
  // (parameter[n], gradient[n], velocity[n] or absent): dense floats, updated in place. State is
  // float32 and starts at zero. Scalars: learning rate, momentum, weight decay.
  kSgd,
  // (parameter[n], gradient[n], mean[n], variance[n]): as for kSgd. Scalars: learning rate, beta1,
  // beta2, epsilon, weight decay, the step counted from 1.
  kAdamW,
};

struct Launch {
  Kernel kernel;
  int function;  // The row of the elementwise table, for kElementwise.
  Operand operands[kMaxOperands];
  double scalars[kMaxScalars];
};

}  // namespace md
