// Softmax, and the layer and RMS norms. A block reads a row once, with vector loads, and keeps it
// in registers for the passes that follow.
#include "cuda/kernels/common.h"

namespace md::cuda {

struct RowParameters {
  void* out;
  const void* in;
  const void* weight;
  const void* bias;
  int64_t rows;
  int64_t columns;
  float epsilon;
  DType dtype;
  bool isLogarithm;
};

// With the largest block, that holds a row of 16,384. The rest of a longer one is read each pass.
constexpr int kVectorsPerThread = 4;

#ifdef __CUDACC__

// A thread's share of one row: every blockDim.x-th vector.
class RowShare {
 public:
  __device__ RowShare(const RowParameters& p, int64_t row) : p_(p), start_(row * p.columns) {
    RawVector raw[kVectorsPerThread];
#pragma unroll
    for (int i = 0; i < kVectorsPerThread; ++i) {
      const int column = heldColumn(i);
      raw[i] = fetchVector(p.in, p.dtype, start_ + column, vectorCount(p.columns - column));
    }
#pragma unroll
    for (int i = 0; i < kVectorsPerThread; ++i) {
      held_[i] = decodeVector(raw[i], p.dtype);
    }
  }

  // Combines term(value) over the whole row. Every thread of the block must call it.
  template <typename Term, typename Combine>
  __device__ float reduce(float identity, Term term, Combine combine) const {
    float result = identity;
    forEachVector([&](int64_t, int count, const Vector<float>& vector) {
#pragma unroll
      for (int i = 0; i < kVectorWidth; ++i) {
        if (i < count) result = combine(result, term(vector.values[i]));
      }
    });
    return reduceBlock(result, identity, combine);
  }

  template <typename Term>
  __device__ float sum(Term term) const {
    return reduce(0.0F, term, Plus{});
  }

  // It skips NaN, which then reaches every result through the sum.
  __device__ float max() const {
    const auto same = [](float value) { return value; };
    return reduce(-INFINITY, same, [](float a, float b) { return fmaxf(a, b); });
  }

  // Writes the row of the result. transform(column, count, vector) changes a vector in place.
  template <typename Transform>
  __device__ void write(Transform transform) const {
    forEachVector([&](int64_t column, int count, Vector<float> vector) {
      transform(column, count, vector);
      storeVector(p_.out, p_.dtype, start_ + column, count, vector);
    });
  }

 private:
  __device__ static int heldColumn(int index) {
    return (index * blockDim.x + threadIdx.x) * kVectorWidth;
  }

  template <typename Visit>
  __device__ void forEachVector(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kVectorsPerThread; ++i) {
      const int column = heldColumn(i);
      if (column < p_.columns) visit(column, vectorCount(p_.columns - column), held_[i]);
    }
    const int step = blockDim.x * kVectorWidth;
#pragma unroll 1
    for (int64_t column = heldColumn(kVectorsPerThread); column < p_.columns; column += step) {
      const int count = vectorCount(p_.columns - column);
      visit(column, count, loadVector(p_.in, p_.dtype, start_ + column, count));
    }
  }

  const RowParameters& p_;
  int64_t start_;
  Vector<float> held_[kVectorsPerThread];
};

// One kernel serves log-softmax too, which spares the driver a third of this module's compilation.
MD_KERNEL(kMaxBlockThreads) softmax(const RowParameters p) {
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    const RowShare share(p, row);
    const float largest = share.max();
    const float sum = share.sum([&](float value) { return expf(value - largest); });
    const float scale = 1.0F / sum;
    const float logSum = logf(sum);
    share.write([&](int64_t, int, Vector<float>& vector) {
#pragma unroll
      for (float& value : vector.values) {
        value = p.isLogarithm ? value - largest - logSum : expf(value - largest) * scale;
      }
    });
  }
}

// Without a bias it is the RMS norm, which does not centre either.
MD_KERNEL(kMaxBlockThreads) layerNorm(const RowParameters p) {
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    const RowShare share(p, row);
    const bool centres = p.bias != nullptr;
    const float mean = centres ? share.sum([](float value) { return value; }) / p.columns : 0;
    // Taken about the mean: the mean of squares would cancel when the mean is large.
    const float squares = share.sum([&](float value) { return (value - mean) * (value - mean); });
    const float scale = 1.0F / sqrtf(squares / p.columns + p.epsilon);
    share.write([&](int64_t column, int count, Vector<float>& vector) {
      const Vector<float> weight = loadVector(p.weight, p.dtype, column, count);
      const Vector<float> bias = loadVector(p.bias, p.dtype, column, centres ? count : 0);
#pragma unroll
      for (int i = 0; i < kVectorWidth; ++i) {
        vector.values[i] = (vector.values[i] - mean) * scale * weight.values[i] + bias.values[i];
      }
    });
  }
}

#else

MD_DECLARE_PTX(rows)

namespace {

void queueRows(ComputeContext& context, const Launch& launch) {
  const Operand* operands = launch.operands;
  RowParameters p{};
  p.out = operands[0].data;
  p.in = operands[1].data;
  p.columns = operands[0].shape[operands[0].rank - 1];
  p.rows = elementCount(operands[0]) / p.columns;
  p.dtype = operands[0].dtype;
  p.isLogarithm = launch.kernel == Kernel::kLogSoftmax;

  const char* entry = "softmax";
  if (launch.kernel == Kernel::kLayerNorm || launch.kernel == Kernel::kRmsNorm) {
    entry = "layerNorm";
    p.weight = operands[2].data;
    p.bias = isView(operands[3]) ? operands[3].data : nullptr;
    p.epsilon = static_cast<float>(launch.scalars[0]);
  }

  // The fewest warps that hold the row. A single one needs no barrier.
  constexpr int64_t kColumnsPerWarp = int64_t{kVectorsPerThread} * kVectorWidth * kWarpSize;
  const int64_t wanted = divideUp(p.columns, kColumnsPerWarp) * kWarpSize;
  const auto threads = static_cast<int>(std::min<int64_t>(wanted, kMaxBlockThreads));
  queue(context, {ptx::rows, entry}, {p.rows, threads}, p);
}

const bool kHasRows = kernels.add(
    {Kernel::kSoftmax, Kernel::kLogSoftmax, Kernel::kLayerNorm, Kernel::kRmsNorm}, queueRows);

}  // namespace

#endif

}  // namespace md::cuda
