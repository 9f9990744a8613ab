// The elementwise operations. One row here gives an operation its place in the table of kernels,
// its CPU loops and its CUDA kernel. After a change, run `npm run generate:kernels`.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/arithmetic.h"
#include "kernels/cast.h"
#include "kernels/scalar_math.h"

// X(identifier, catalog name, inputs, domain, expression). The expression sees its inputs as `a`
// and `b`, of a type T that is float, int32_t, int64_t or bool. In a Backward row `a` is the
// gradient of the result, and `b` the operation's input, or for tanh and sigmoid its output.
// clang-format off
#define MD_ELEMENTWISE(X)                                                                \
  X(Neg,              "neg",              1, kNumbers, math::negate(a))                  \
  X(Abs,              "abs",              1, kNumbers, math::abs(a))                     \
  X(Sign,             "sign",             1, kAll,     math::sign(a))                    \
  X(Floor,            "floor",            1, kFloats,  floorf(a))                        \
  X(Round,            "round",            1, kFloats,  nearbyintf(a))                    \
  X(Sqrt,             "sqrt",             1, kFloats,  sqrtf(a))                         \
  X(Rsqrt,            "rsqrt",            1, kFloats,  1.0F / sqrtf(a))                  \
  X(Exp,              "exp",              1, kFloats,  math::exp(a))                     \
  X(Log,              "log",              1, kFloats,  math::log(a))                     \
  X(Sin,              "sin",              1, kFloats,  sinf(a))                          \
  X(Cos,              "cos",              1, kFloats,  cosf(a))                          \
  X(Tanh,             "tanh",             1, kFloats,  math::tanh(a))                    \
  X(Sigmoid,          "sigmoid",          1, kFloats,  math::sigmoid(a))                 \
  X(Relu,             "relu",             1, kNumbers, a < T{0} ? T{0} : a)              \
  X(Gelu,             "gelu",             1, kFloats,  a * math::normalCdf(a))           \
  X(GeluTanh,         "geluTanh",         1, kFloats,  a * math::geluTanhGate(a))        \
  X(Silu,             "silu",             1, kFloats,  a * math::sigmoid(a))             \
  X(Add,              "add",              2, kAll,     math::add(a, b))                  \
  X(Sub,              "sub",              2, kNumbers, math::subtract(a, b))             \
  X(Mul,              "mul",              2, kAll,     math::multiply(a, b))             \
  X(Div,              "div",              2, kFloats,  a / b)                            \
  X(Pow,              "pow",              2, kNumbers, math::pow(a, b))                  \
  X(Maximum,          "maximum",          2, kAll,     math::maximum(a, b))              \
  X(Minimum,          "minimum",          2, kAll,     math::minimum(a, b))              \
  X(Swiglu,           "swiglu",           2, kFloats,  a * math::sigmoid(a) * b)         \
  X(Eq,               "eq",               2, kCompare, a == b)                           \
  X(Ne,               "ne",               2, kCompare, a != b)                           \
  X(Lt,               "lt",               2, kCompare, a < b)                            \
  X(Le,               "le",               2, kCompare, a <= b)                           \
  X(Gt,               "gt",               2, kCompare, a > b)                            \
  X(Ge,               "ge",               2, kCompare, a >= b)                           \
  X(ReluBackward,     "reluBackward",     2, kFloats,  b <= 0.0F ? 0.0F : a)             \
  X(GeluBackward,     "geluBackward",     2, kFloats,  a * math::geluDerivative(b))      \
  X(GeluTanhBackward, "geluTanhBackward", 2, kFloats,  a * math::geluTanhDerivative(b))  \
  X(SiluBackward,     "siluBackward",     2, kFloats,  a * math::siluDerivative(b))      \
  X(TanhBackward,     "tanhBackward",     2, kFloats,  a * (1.0F - b * b))               \
  X(SigmoidBackward,  "sigmoidBackward",  2, kFloats,  a * (1.0F - b) * b)
// clang-format on

namespace md {

// The dtypes that a row takes.
enum class Domain : int32_t {
  kFloats,
  kNumbers,  // Floats, int32 and int64.
  kAll,      // Those and bool.
  kCompare,  // As kAll, and the result is bool.
};

MD_HOST_DEVICE constexpr DTypeSet dtypesOf(Domain domain) {
  if (domain == Domain::kFloats) return dtypes::kFloats;
  return domain == Domain::kNumbers ? dtypes::kNumbers : dtypes::kComputing;
}

// The values of Launch::function.
enum Function : int32_t {
#define MD_ENUMERATOR(Name, ...) kFunction##Name,
  MD_ELEMENTWISE(MD_ENUMERATOR)
#undef MD_ENUMERATOR
      kFunctionCount
};

// Each row as a type: NegRow, AddRow and so on. A row with one input ignores `b`.
#define MD_ROW_TYPE(Name, name, inputs, domain, expression)  \
  struct Name##Row {                                         \
    static constexpr int kInputs = inputs;                   \
    static constexpr Domain kDomain = Domain::domain;        \
    template <typename T>                                    \
    static MD_INLINE auto apply(T a, [[maybe_unused]] T b) { \
      return (expression);                                   \
    }                                                        \
  };
MD_ELEMENTWISE(MD_ROW_TYPE)
#undef MD_ROW_TYPE

struct RowSignature {
  int inputs;
  Domain domain;
};

// The same facts for the host, by Launch::function.
#define MD_SIGNATURE(Name, ...) {Name##Row::kInputs, Name##Row::kDomain},
constexpr RowSignature kRowSignatures[] = {MD_ELEMENTWISE(MD_SIGNATURE)};
#undef MD_SIGNATURE

// Whether Row::apply may be instantiated for T, which is float, int32_t, int64_t or bool.
template <typename Row, typename T>
constexpr bool kRowAccepts =
    contains(dtypesOf(Row::kDomain), std::is_same_v<T, float>  ? DType::kFloat32
                                     : std::is_same_v<T, bool> ? DType::kBool
                                                               : DType::kInt64);

}  // namespace md
