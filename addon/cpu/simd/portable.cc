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
using Shorts = int16_t __attribute__((vector_size(16)));

MD_INLINE Vector repeat(Half value) {
  const float number = widen(value);
  return Vector{number, number, number, number};
}

// The dot product of each lane's two pairs.
MD_INLINE Integers multiplyPairs(Integers a, Integers b) {
#ifdef __SSE2__
  return Integers(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  const auto x = Shorts(a);
  const auto y = Shorts(b);
  return Integers{x[0] * y[0], x[2] * y[2], x[4] * y[4], x[6] * y[6]} +
         Integers{x[1] * y[1], x[3] * y[3], x[5] * y[5], x[7] * y[7]};
#endif
}

// A block's codes as pairs: the first vector of them for `part` 0, and so on.
template <int kBits>
MD_INLINE Integers loadCodes(const uint8_t* codes, int part) {
  using Bytes = int8_t __attribute__((vector_size(8)));
  Bytes bytes;
  memcpy(&bytes, codes + (kBits == 8 ? part : part % 2) * sizeof(bytes), sizeof(bytes));
  const Shorts wide = __builtin_convertvector(bytes, Shorts);
  if (kBits == 8) return Integers(wide);
  return Integers(((part < 2 ? wide : wide >> 4) & 15) - int16_t{kNibbleOffset});
}

}  // namespace
}  // namespace md::cpu

#include "cpu/simd/table.h"

constexpr md::cpu::Loops md::cpu::kPortableLoops = MD_LOOPS("portable");
