// Every row of kernels/elementwise.h, chosen at run time.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/pointwise_parameters.h"
#include "cuda/kernels/threads.cuh"
#include "kernels/elementwise.h"

namespace md::cuda {

template <typename T, int Length>
__device__ Run<T, Length> readRun(const Source& source, DType dtype, int64_t offset) {
  Run<T, Length> run;
  if (source.data == nullptr) {
    for (T& value : run.values) {
      if constexpr (std::is_same_v<T, float>) {
        value = floatFromBits(static_cast<uint32_t>(source.constant));
      } else {
        value = static_cast<T>(source.constant);
      }
    }
    return run;
  }
  withStoredType<T>(dtype, [&](auto stored) {
    const auto in = static_cast<const Run<decltype(stored), Length>*>(source.data)[offset];
    for (int i = 0; i < Length; ++i) {
      run.values[i] = decode<T>(in.values[i]);
    }
  });
  return run;
}

template <typename T, int Length>
__device__ void writeRun(void* data, DType dtype, int64_t offset, const Run<T, Length>& run) {
  const auto writeAs = [&](auto stored) {
    Run<decltype(stored), Length> out;
    for (int i = 0; i < Length; ++i) {
      out.values[i] = encode<decltype(stored)>(run.values[i]);
    }
    static_cast<decltype(out)*>(data)[offset] = out;
  };
  if (std::is_same_v<T, float> && dtype == DType::kBool) return writeAs(Bool{});
  withStoredType<T>(dtype, writeAs);
}

// Leaves the results in `a`. A comparison gives 0 or 1.
template <typename Row, typename T, int Length>
__device__ void applyRow(Run<T, Length>& a, const Run<T, Length>& b) {
  if constexpr (kRowAccepts<Row, T>) {
#pragma unroll
    for (int i = 0; i < Length; ++i) {
      a.values[i] = static_cast<T>(Row::apply(a.values[i], b.values[i]));
    }
  }
}

template <typename T, int Length>
__device__ void elementwise(const ElementwiseParameters& p) {
  forEachPosition(p.layout.count, [&](uint64_t position) {
    const Offsets<3> at = locate(p.layout, position);
    Run<T, Length> a = readRun<T, Length>(p.a, p.inType, at.of[1]);
    const Run<T, Length> b = readRun<T, Length>(p.b, p.inType, at.of[2]);
    switch (p.function) {
#define MD_CASE(Name, ...)     \
  case kFunction##Name:        \
    applyRow<Name##Row>(a, b); \
    break;
      MD_ELEMENTWISE(MD_CASE)
#undef MD_CASE
    }
    writeRun(p.out, p.outType, at.of[0], a);
  });
}

MD_KERNEL(kBlockThreads) elementwiseFloat(const ElementwiseParameters p) {
  elementwise<float, 1>(p);
}

MD_KERNEL(kBlockThreads) elementwiseFloatRuns(const ElementwiseParameters p) {
  elementwise<float, kRunLength>(p);
}

// Narrowing the result gives what int32 and bool arithmetic would have.
MD_KERNEL(kBlockThreads) elementwiseInteger(const ElementwiseParameters p) {
  elementwise<int64_t, 1>(p);
}

}  // namespace md::cuda
