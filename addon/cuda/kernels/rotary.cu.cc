// The rotary position embedding. A thread turns one pair.
#include "cuda/kernels/common.h"

namespace md::cuda {

struct RotaryParameters {
  void* out;
  const void* in;
  const void* cos;
  const void* sin;
  Layout<1> rows;  // Of the input, without its last dimension.
  int64_t columnStride;
  int64_t length;
  int64_t pairs;
  DType dtype;
  DType cosDType;
  DType sinDType;
  bool interleaved;
};

#ifdef __CUDACC__

MD_KERNEL(kBlockThreads) rotary(const RotaryParameters p) {
  forEachPosition(p.rows.count * p.pairs, [&](uint64_t position) {
    const uint64_t row = position / p.pairs;
    const int64_t pair = position - row * p.pairs;
    const int64_t first = p.interleaved ? 2 * pair : pair;
    const int64_t second = first + (p.interleaved ? 1 : p.pairs);
    const int64_t source = locate(p.rows, row).of[0];
    const int64_t angle = row % p.length * p.pairs + pair;

    const float a = load<float>(p.in, p.dtype, source + first * p.columnStride);
    const float b = load<float>(p.in, p.dtype, source + second * p.columnStride);
    const float cos = load<float>(p.cos, p.cosDType, angle);
    const float sin = load<float>(p.sin, p.sinDType, angle);
    const int64_t target = row * 2 * p.pairs;
    store(p.out, p.dtype, target + first, a * cos - b * sin);
    store(p.out, p.dtype, target + second, b * cos + a * sin);
  });
}

#else

MD_DECLARE_PTX(rotary)

namespace {

void queueRotary(ComputeContext& context, const Launch& launch) {
  const Operand& in = launch.operands[1];
  const Operand& cos = launch.operands[2];
  const Operand& sin = launch.operands[3];
  RotaryParameters p{};
  p.out = launch.operands[0].data;
  p.in = in.data;
  p.cos = cos.data;
  p.sin = sin.data;
  p.rows = collapse<1>(&in, in.rank - 1);
  p.columnStride = in.strides[in.rank - 1];
  p.length = cos.shape[0];
  p.pairs = cos.shape[1];
  p.dtype = in.dtype;
  p.cosDType = cos.dtype;
  p.sinDType = sin.dtype;
  p.interleaved = launch.scalars[0] != 0;
  queue(context, {ptx::rotary, "rotary"}, coverThreads(p.rows.count * p.pairs), p);
}

const bool kHasRotary = kernels.add({Kernel::kRotary}, queueRotary);

}  // namespace

#endif

}  // namespace md::cuda
