// Moves and casts runs of elements. With these, a kernel needs a loop only for dense data of the
// dtype that it computes in: everything else passes through a small buffer.
#pragma once

#include <cstdint>

#include "cpu/cpu.h"
#include "kernels/dtype.h"

namespace md::cpu {

// The elements in such a buffer. A few buffers of any dtype fit in the level 1 cache.
constexpr int64_t kChunk = 512;

// Copies elements of `size` bytes, unchanged. Strides are in elements, and `inStride` may be 0.
void moveElements(void* out, int64_t outStride, const void* in, int64_t inStride, int64_t count,
                  int64_t size);

// `in` as elements of `wanted`: `in` itself if that is its dtype, and otherwise a cast in `buffer`.
template <typename T>
const T* readAs(DType wanted, T* buffer, const void* in, DType dtype, int64_t count) {
  if (dtype == wanted) return static_cast<const T*>(in);
  convert(buffer, wanted, in, dtype, count);
  return buffer;
}

inline const float* readFloats(float* buffer, const void* in, DType dtype, int64_t count) {
  return readAs(DType::kFloat32, buffer, in, dtype, count);
}

}  // namespace md::cpu
