// The loops for any processor, on vectors of 4 floats: SSE2 on x86-64, and NEON on arm64.
#include "cpu/simd/prelude.h"

namespace md::cpu {
namespace {

constexpr int64_t kLanes = 4;
constexpr int kPanelVectors = 2;
constexpr int64_t kPackFloats = int64_t{48} * 1024;
using Vector = float __attribute__((vector_size(16)));

// The first `count` lanes from memory, and `padding` in the others.
MD_INLINE Vector loadFirst(const float* in, int64_t count, float padding) {
  Vector value = {padding, padding, padding, padding};
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) value[lane] = in[lane];
  }
  return value;
}

MD_INLINE void storeFirst(float* out, Vector value, int64_t count) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) out[lane] = value[lane];
  }
}

template <typename Stored>
MD_INLINE Vector load(const Stored* in) {
  return Vector{widen(in[0]), widen(in[1]), widen(in[2]), widen(in[3])};
}

// a0 b0 a1 b1 ..., over two vectors.
MD_INLINE void interleave(Vector a, Vector b, Vector& low, Vector& high) {
  low = Vector{a[0], b[0], a[1], b[1]};
  high = Vector{a[2], b[2], a[3], b[3]};
}

}  // namespace
}  // namespace md::cpu

#include "cpu/simd/table.h"

constexpr md::cpu::Loops md::cpu::kPortableLoops = MD_LOOPS("portable");
