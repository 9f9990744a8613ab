// Holds a launch to the contract in launch.h. It runs before every kernel, so it allocates nothing
// unless it fails.
#include <cmath>
#include <initializer_list>
#include <stdexcept>
#include <string>

#include "kernels/catalog.h"
#include "kernels/elementwise.h"
#include "kernels/layout.h"

namespace md {
namespace {

using Kind = Operand::Kind;

constexpr int64_t kMaxWhole = int64_t{1} << 53;

[[noreturn]] void refuse(const char* reason) {
  throw std::invalid_argument(std::string("Invalid kernel launch: ") + reason);
}

void require(bool condition, const char* reason) {
  if (!condition) refuse(reason);
}

// The buffer does not bound the size of a view that repeats its elements.
void requireView(const Operand& view) {
  require(view.kind == Kind::kView, "an operand must be a tensor");
  require(view.rank >= 0 && view.rank <= kMaxRank, "an operand has too many dimensions");
  int64_t count = 1;
  bool overflows = false;
  bool empty = false;
  for (int d = 0; d < view.rank; ++d) {
    require(view.shape[d] >= 0 && view.strides[d] >= 0, "a size or a stride is negative");
    overflows |= __builtin_mul_overflow(count, view.shape[d], &count);
    empty |= view.shape[d] == 0;
  }
  require(empty || (!overflows && count <= kMaxWhole), "an operand has too many elements");
}

void requireResult(const Operand& out) {
  requireView(out);
  for (int d = 0; d < out.rank; ++d) {
    const bool repeats = out.strides[d] == 0 && out.shape[d] > 1;
    require(!repeats || elementCount(out) == 0, "the result repeats an element");
  }
}

void requireDense(const Operand& view) {
  if (elementCount(view) == 0) return;
  int64_t expected = 1;
  for (int d = view.rank - 1; d >= 0; --d) {
    require(view.shape[d] == 1 || view.strides[d] == expected, "an operand must be contiguous");
    expected *= view.shape[d];
  }
}

void requireRank(const Operand& view, int rank) {
  requireView(view);
  require(view.rank == rank, "an operand has the wrong number of dimensions");
}

void requireShape(const Operand& view, const int64_t* shape, int rank) {
  requireRank(view, rank);
  for (int d = 0; d < rank; ++d)
    require(view.shape[d] == shape[d], "the shapes do not match");
}

void requireShape(const Operand& view, std::initializer_list<int64_t> shape) {
  requireShape(view, shape.begin(), static_cast<int>(shape.size()));
}

void requireDType(const Operand& operand, DType dtype) {
  require(operand.dtype == dtype, "an operand has the wrong dtype");
}

void requireDense(const Operand& view, std::initializer_list<int64_t> shape, DType dtype) {
  requireShape(view, shape);
  requireDense(view);
  requireDType(view, dtype);
}

void requireDenseFloats(const Operand& view, int rank) {
  requireRank(view, rank);
  requireDense(view);
  require(isFloat(view.dtype), "the dtype must be float32, float16 or bfloat16");
}

// A constant, or a view of the result's shape and the given dtype.
void requireInput(const Operand& in, const Operand& out, DType dtype) {
  if (in.kind == Kind::kConstant) return;
  requireShape(in, out.shape, out.rank);
  requireDType(in, dtype);
}

// Each of these returns the number of operands that its kernel takes.

int checkCopy(const Operand& out, const Operand& in) {
  requireInput(in, out, in.dtype);
  return 2;
}

int checkElementwise(const Launch& launch) {
  require(launch.function >= 0 && launch.function < kFunctionCount, "no such function");
  const auto [inputs, domain] = kRowSignatures[launch.function];
  const Operand& out = launch.operands[0];
  const DType dtype = inputDType(launch);
  require(accepts(domain, dtype), "the function does not take this dtype");
  requireDType(out, domain == Domain::kCompare ? DType::kBool : dtype);
  for (int i = 1; i <= inputs; ++i)
    requireInput(launch.operands[i], out, dtype);
  return 1 + inputs;
}

int checkWhere(const Operand& out, const Operand& condition, const Operand& a, const Operand& b) {
  requireShape(condition, out.shape, out.rank);
  requireDType(condition, DType::kBool);
  requireInput(a, out, out.dtype);
  requireInput(b, out, out.dtype);
  return 4;
}

int checkReduction(Kernel kernel, const Operand& out, const Operand& in) {
  requireRank(in, 3);
  requireDense(in);
  require(kernel == Kernel::kMean ? isFloat(in.dtype) : computes(in.dtype),
          "the reduction does not take this dtype");
  const bool picks = kernel == Kernel::kMax || kernel == Kernel::kArgmax;
  require(!picks || in.shape[1] > 0, "there is no maximum of no elements");
  const bool counts = kernel == Kernel::kArgmax || (kernel == Kernel::kSum && !isFloat(in.dtype));
  requireDense(out, {in.shape[0], in.shape[2]}, counts ? DType::kInt64 : in.dtype);
  return 2;
}

int checkRows(const Operand& out, const Operand& in) {
  requireDenseFloats(out, 2);
  requireDense(in, {out.shape[0], out.shape[1]}, out.dtype);
  return 2;
}

int checkLayerNorm(const Operand& out, const Operand& in, const Operand& weight,
                   const Operand& bias) {
  checkRows(out, in);
  requireDense(weight, {out.shape[1]}, out.dtype);
  requireDense(bias, {out.shape[1]}, out.dtype);
  return 4;
}

int checkMatmul(const Operand& out, const Operand& a, const Operand& b, const Operand& bias) {
  require(out.rank >= 2, "a matrix needs two dimensions");
  require(isFloat(out.dtype) || isInteger(out.dtype), "matmul does not take this dtype");
  requireDense(out);
  requireRank(a, out.rank);
  requireRank(b, out.rank);
  requireDType(a, out.dtype);
  requireDType(b, out.dtype);
  const int row = out.rank - 2;
  const int column = out.rank - 1;
  for (int d = 0; d < row; ++d) {
    require(a.shape[d] == out.shape[d] && b.shape[d] == out.shape[d], "the batches do not match");
  }
  require(a.shape[row] == out.shape[row] && b.shape[column] == out.shape[column] &&
              a.shape[column] == b.shape[row],
          "the matrices do not match");
  if (bias.kind != Kind::kAbsent) requireDense(bias, {out.shape[column]}, out.dtype);
  return 4;
}

// `listed` is whichever of the two has a row for each index.
int checkIndexed(const Operand& out, const Operand& source, const Operand& index,
                 const Operand& listed) {
  requireRank(out, 3);
  requireDense(out);
  requireShape(source, {out.shape[0], source.shape[1], out.shape[2]});
  requireDType(source, out.dtype);
  requireShape(index, {out.shape[0], listed.shape[1]});
  require(isInteger(index.dtype), "an index must be int32 or int64");
  return 3;
}

int checkRandom(const Launch& launch) {
  requireDenseFloats(launch.operands[0], 1);
  for (const double scalar : {launch.scalars[0], launch.scalars[1]}) {
    require(scalar >= 0 && scalar < static_cast<double>(kMaxWhole) && std::trunc(scalar) == scalar,
            "the seed and the draw must be whole numbers below 2^53");
  }
  return 1;
}

int checkOptimizer(const Launch& launch, int states) {
  const Operand& parameter = launch.operands[0];
  requireDenseFloats(parameter, 1);
  requireDense(launch.operands[1], {parameter.shape[0]}, parameter.dtype);
  for (int i = 0; i < states; ++i) {
    requireDense(launch.operands[2 + i], {parameter.shape[0]}, DType::kFloat32);
  }
  return 2 + states;
}

int checkOperands(const Launch& launch) {
  const auto& [out, first, second, third, fourth] = launch.operands;
  switch (launch.kernel) {
    case Kernel::kCopy:
      return checkCopy(out, first);
    case Kernel::kElementwise:
      return checkElementwise(launch);
    case Kernel::kWhere:
      return checkWhere(out, first, second, third);
    case Kernel::kSum:
    case Kernel::kMean:
    case Kernel::kMax:
    case Kernel::kArgmax:
      return checkReduction(launch.kernel, out, first);
    case Kernel::kSoftmax:
    case Kernel::kLogSoftmax:
      return checkRows(out, first);
    case Kernel::kLayerNorm:
      return checkLayerNorm(out, first, second, third);
    case Kernel::kMatmul:
      return checkMatmul(out, first, second, third);
    case Kernel::kGather:
      return checkIndexed(out, first, second, out);
    case Kernel::kScatterAdd:
      requireDType(out, DType::kFloat32);
      requireView(first);
      return checkIndexed(out, first, second, first);
    case Kernel::kUniform:
    case Kernel::kNormal:
      return checkRandom(launch);
    case Kernel::kSgd:
      return checkOptimizer(launch, second.kind == Kind::kAbsent ? 0 : 1);
    case Kernel::kAdamW:
      return checkOptimizer(launch, 2);
  }
  refuse("no such kernel");
}

}  // namespace

void validate(const Launch& launch) {
  requireResult(launch.operands[0]);
  for (int i = checkOperands(launch); i < kMaxOperands; ++i) {
    require(launch.operands[i].kind == Kind::kAbsent, "there are too many operands");
  }
}

}  // namespace md
