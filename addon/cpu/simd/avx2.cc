// The loops for AVX2 with FMA: 16 registers of 8 floats.
#include "cpu/simd/prelude.h"

#ifdef __x86_64__
#include <immintrin.h>

MD_BEGIN_TARGET("avx2,fma,f16c")

namespace md::cpu {
namespace {

constexpr int64_t kLanes = 8;
constexpr int kPanelVectors = 2;
constexpr int64_t kPackFloats = int64_t{64} * 1024;
using Vector = float __attribute__((vector_size(32)));

MD_INLINE __m256i firstLanes(int64_t count) {
  const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), lanes);
}

MD_INLINE Vector loadFirst(const float* in, int64_t count, float padding) {
  const __m256i mask = firstLanes(count);
  return _mm256_blendv_ps(_mm256_set1_ps(padding), _mm256_maskload_ps(in, mask),
                          _mm256_castsi256_ps(mask));
}

MD_INLINE void storeFirst(float* out, Vector value, int64_t count) {
  _mm256_maskstore_ps(out, firstLanes(count), value);
}

MD_INLINE Vector load(const Half* in) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(in)));
}

MD_INLINE Vector load(const BFloat16* in) {
  const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(in));
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

MD_INLINE void interleave(Vector a, Vector b, Vector& low, Vector& high) {
  const __m256 even = _mm256_unpacklo_ps(a, b);
  const __m256 odd = _mm256_unpackhi_ps(a, b);
  low = _mm256_permute2f128_ps(even, odd, 0x20);
  high = _mm256_permute2f128_ps(even, odd, 0x31);
}

// Half the shuffles of the general form, since only its last round crosses the halves of a
// register.
MD_INLINE void transpose(Vector (&rows)[kLanes]) {
  Vector quads[kLanes];
  MD_UNROLL
  for (int i = 0; i < kLanes; i += 4) {
    const __m256 lowA = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    const __m256 highA = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    const __m256 lowB = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
    const __m256 highB = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
    quads[i] = _mm256_shuffle_ps(lowA, lowB, 0x44);
    quads[i + 1] = _mm256_shuffle_ps(lowA, lowB, 0xEE);
    quads[i + 2] = _mm256_shuffle_ps(highA, highB, 0x44);
    quads[i + 3] = _mm256_shuffle_ps(highA, highB, 0xEE);
  }
  MD_UNROLL
  for (int i = 0; i < 4; ++i) {
    rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
}

using Integers = int32_t __attribute__((vector_size(32)));

MD_INLINE Integers multiplyPairs(Integers a, Integers b) {
  return Integers(_mm256_madd_epi16(__m256i(a), __m256i(b)));
}

MD_INLINE void deinterleave(Integers a, Integers b, Integers& even, Integers& odd) {
  even = Integers(_mm256_shuffle_ps(__m256(a), __m256(b), 0x88));
  odd = Integers(_mm256_shuffle_ps(__m256(a), __m256(b), 0xDD));
}

MD_INLINE __m128i loadQuad(const void* in) {
  return _mm_loadu_si128(static_cast<const __m128i*>(in));
}

MD_INLINE Integers loadQuads(const uint8_t* const* rows, int64_t offset) {
  return Integers(_mm256_set_m128i(loadQuad(rows[1] + offset), loadQuad(rows[0] + offset)));
}

MD_INLINE Integers repeatQuad(const void* in) {
  return Integers(_mm256_broadcastsi128_si256(loadQuad(in)));
}

}  // namespace
}  // namespace md::cpu

#include "cpu/simd/table.h"

MD_END_TARGET

constexpr md::cpu::Loops md::cpu::kAvx2Loops = MD_LOOPS("avx2");

#endif
