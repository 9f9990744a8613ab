// The table of kernels. Their names, the checks on their operands, each back end's dispatch and
// TypeScript's types all follow from it. After a change, run `npm run generate:kernels`.
#pragma once

#include <cstdint>

// X(identifier, name, dtypes, operands, scalars)
//
// `dtypes` is a DTypeSet. It bounds the kernel's dtype T, which all operands share unless they say
// otherwise. Half types are computed in float32.
//
// An operand is `name[sizes]` and any of the words below. It is contiguous and row-major unless it
// is `strided`. Sizes of one name must be equal, and may be 0 unless one ends in `+`. `...` stands
// for the same leading dimensions wherever it appears. `size/2` is exactly half of a `size` that
// was named before. The first operand is a result.
//
//   written    A further result.
//   strided    Any strides.
//   constant   May be a number, which stands for a tensor full of it.
//   optional   May be absent.
//   bool, float32, int64   That dtype, in place of T.
//   index      int32 or int64. One out of range is never followed, and is reported as IndexError.
//   float      Any float dtype that computes.
//   any        Any dtype.
//   packed     uint8 at an even address, in the blocks of quantization.h. The first scalar is their
//              `bits`, and the last size counts the values in them, not their bytes.
//   total      T if that is a float, and otherwise int64.
//
// A scalar is any double, or with `whole` an integer from 0 to 2^53 - 1.
//
// The rows of elementwise.h are kernels too, whose operands catalog.cc derives.
// clang-format off
#define MD_KERNELS(X)                                                                              \
  /* Casts, or copies bit for bit between equal dtypes. */                                         \
  X(Copy, "copy", kAny, "out[...] strided, in[...] strided constant any", "")                      \
  X(Where, "where", kAny,                                                                          \
    "out[...] strided, condition[...] strided bool, a[...] strided constant, "                     \
    "b[...] strided constant", "")                                                                 \
  /* out[i] = start + i, in float64 and then cast. */                                              \
  X(Arange, "arange", kAny, "out[n]", "start")                                                     \
  X(Sum, "sum", kComputing, "out[outer inner] total, in[outer length inner]", "")                  \
  X(Mean, "mean", kFloats, "out[outer inner], in[outer length inner]", "")                         \
  /* NaN wins, and then the first of equals. */                                                    \
  X(Max, "max", kComputing, "out[outer inner], in[outer length+ inner]", "")                       \
  X(Argmax, "argmax", kComputing, "out[outer inner] int64, in[outer length+ inner]", "")           \
  /* Running sums along `length`, each of which includes its own element. */                       \
  X(Cumsum, "cumsum", kComputing, "out[outer length inner] total, in[outer length inner]", "")     \
  /* Where the first k <= columns elements of each sorted row came from. NaN is the largest, */    \
  /* -0 equals 0, and equals keep their order, also when `descending` is 1. */                     \
  X(Argsort, "argsort", kComputing, "out[rows k] int64, in[rows columns]", "descending whole")     \
  X(Softmax, "softmax", kFloats, "out[rows columns], in[rows columns]", "")                        \
  X(LogSoftmax, "logSoftmax", kFloats, "out[rows columns], in[rows columns]", "")                  \
  /* The bytes are those that Python's `gguf` gives. */                                            \
  X(Quantize, "quantize", kFloats, "out[rows columns] packed, in[rows columns]", "bits whole")     \
  X(Dequantize, "dequantize", kFloats, "out[rows columns], in[rows columns] packed", "bits whole") \
  /* out = a weight^T + bias. It may first round each block of `a` to 16-bit integers. */          \
  X(QuantizedMatmul, "quantizedMatmul", kFloats,                                                   \
    "out[m n], a[m k], weight[n k] packed, bias[n] optional", "bits whole")                        \
  X(LayerNorm, "layerNorm", kFloats,                                                               \
    "out[rows columns], in[rows columns], weight[columns], bias[columns]", "epsilon")              \
  X(RmsNorm, "rmsNorm", kFloats, "out[... columns], in[... columns], weight[columns]", "epsilon")  \
  /* Turns element i with i + size / 2, or if interleaved 2i with 2i + 1. */                       \
  X(Rotary, "rotary", kFloats,                                                                     \
    "out[... length size], in[... length size] strided, cos[length size/2] float, "                \
    "sin[length size/2] float", "interleaved whole")                                               \
  /* softmax(scale query key^T + bias) value, over the keys where mask holds. If causal, the */    \
  /* last query sees the last key, and each one before it a key fewer. Seeing none gives 0. */     \
  X(Attention, "attention", kFloats,                                                               \
    "out[batch heads group queries width] strided, query[batch heads group queries size] "         \
    "strided, key[batch heads keys size] strided, value[batch heads keys width] strided, "         \
    "mask[batch heads group queries keys] strided bool optional, "                                 \
    "bias[batch heads group queries keys] strided float optional", "scale, causal whole")          \
  X(Matmul, "matmul", kNumbers,                                                                    \
    "out[... m n], a[... m k] strided, b[... k n] strided, bias[n] optional", "")                  \
  /* Each filter's dot product with each window, which is a view of the padded images. */          \
  X(Convolve, "convolve", kFloats,                                                                 \
    "out[batch groups filters rows columns], weight[groups filters channels+ height+ width+], "    \
    "windows[batch groups channels height width rows columns] strided", "")                        \
  /* out[o, j, i] = source[o, index[o, j], i]. */                                                  \
  X(Gather, "gather", kAny,                                                                        \
    "out[outer n inner], source[outer size inner] strided, index[outer n] strided index", "")      \
  /* out[o, index[o, j], i] += source[o, j, i]. */                                                 \
  X(ScatterAdd, "scatterAdd", kFloat32,                                                            \
    "out[outer size inner], source[outer n inner] strided, index[outer n] strided index", "")      \
  /* out[o, index[o, j], i] = source[o, j, i]. Of several for one place, any may win. */           \
  X(Scatter, "scatter", kAny,                                                                      \
    "out[outer size inner], source[outer n inner] strided, index[outer n] strided index", "")      \
  /* Changes nothing. A score that is not finite is reported as an IndexError of size -1, whose */ \
  /* index is 1 for minus infinity and otherwise 0. It is how multinomial refuses weights. */      \
  X(CheckScores, "checkScores", kFloat32, "scores[n]", "")                                         \
  /* In [0, 1), or standard normal. Every back end gives the same bits. */                         \
  X(Uniform, "uniform", kFloats, "out[n]", "seed whole, draw whole")                               \
  X(Normal, "normal", kFloats, "out[n]", "seed whole, draw whole")                                 \
  /* One step, in place. The state starts at zero, and `step` counts from 1. */                    \
  X(Sgd, "sgd", kFloats, "parameter[n], gradient[n], velocity[n] written float32 optional",        \
    "learningRate, momentum, weightDecay")                                                         \
  X(AdamW, "adamW", kFloats,                                                                       \
    "parameter[n], gradient[n], mean[n] written float32, variance[n] written float32",             \
    "learningRate, beta1, beta2, epsilon, weightDecay, step")
// clang-format on

namespace md {

enum class Kernel : int32_t {
#define MD_ENUMERATOR(Name, ...) k##Name,
  MD_KERNELS(MD_ENUMERATOR)
#undef MD_ENUMERATOR
  // The row of elementwise.h that Launch::function names. Its result may be one of its inputs, and
  // a constant beside a half type keeps float32 precision.
  kElementwise,
};

constexpr int kKernelCount = static_cast<int>(Kernel::kElementwise) + 1;

}  // namespace md
