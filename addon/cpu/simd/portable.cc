// The loops for any processor, on vectors of 4 floats: SSE2 on x86-64, and NEON on arm64.
#include "cpu/simd/prelude.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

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

// For products with packed weights. A lane is an int32, or a pair of int16.
using Integers = int32_t __attribute__((vector_size(16)));

// The dot product of each lane's two pairs.
MD_INLINE Integers multiplyPairs(Integers a, Integers b) {
#ifdef __SSE2__
  return Integers(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  using Codes = int16_t __attribute__((vector_size(16)));
  const auto x = Codes(a);
  const auto y = Codes(b);
  return Integers{x[0] * y[0], x[2] * y[2], x[4] * y[4], x[6] * y[6]} +
         Integers{x[1] * y[1], x[3] * y[3], x[5] * y[5], x[7] * y[7]};
#endif
}

// In each quad of four lanes, a0 a2 b0 b2 and a1 a3 b1 b3.
MD_INLINE void deinterleave(Integers a, Integers b, Integers& even, Integers& odd) {
  even = Integers{a[0], a[2], b[0], b[2]};
  odd = Integers{a[1], a[3], b[1], b[3]};
}

// The same 16 bytes in every quad.
MD_INLINE Integers repeatQuad(const void* in) {
  Integers quad;
  memcpy(&quad, in, sizeof(quad));
  return quad;
}

// In each quad, the 16 bytes at `offset` in a row of its own.
MD_INLINE Integers loadQuads(const uint8_t* const* rows, int64_t offset) {
  return repeatQuad(rows[0] + offset);
}

}  // namespace
}  // namespace md::cpu

#include "cpu/simd/table.h"

constexpr md::cpu::Loops md::cpu::kPortableLoops = MD_LOOPS("portable");
