// The loops for AVX-512: 32 registers of 16 floats.
#include "cpu/simd/prelude.h"

#ifdef __x86_64__
#include <immintrin.h>

MD_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")

namespace md::cpu {
namespace {

constexpr int64_t kLanes = 16;
constexpr int kPanelVectors = 4;
constexpr int64_t kPackFloats = int64_t{128} * 1024;
using Vector = float __attribute__((vector_size(64)));

MD_INLINE __mmask16 firstLanes(int64_t count) {
  return static_cast<__mmask16>((1U << count) - 1);
}

MD_INLINE Vector loadFirst(const float* in, int64_t count, float padding) {
  return _mm512_mask_loadu_ps(_mm512_set1_ps(padding), firstLanes(count), in);
}

MD_INLINE void storeFirst(float* out, Vector value, int64_t count) {
  _mm512_mask_storeu_ps(out, firstLanes(count), value);
}

// The masked forms, because the plain ones set off a false warning in GCC 12.
MD_INLINE Vector load(const Half* in) {
  const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in));
  return _mm512_maskz_cvtph_ps(firstLanes(kLanes), halves);
}

MD_INLINE Vector load(const BFloat16* in) {
  const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in));
  const __m512i words = _mm512_maskz_cvtepu16_epi32(firstLanes(kLanes), halves);
  return _mm512_castsi512_ps(_mm512_maskz_slli_epi32(firstLanes(kLanes), words, 16));
}

MD_INLINE void interleave(Vector a, Vector b, Vector& low, Vector& high) {
  const __m512i first = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  low = _mm512_permutex2var_ps(a, first, b);
  high = _mm512_permutex2var_ps(a, _mm512_add_epi32(first, _mm512_set1_epi32(8)), b);
}

using Integers = int32_t __attribute__((vector_size(64)));

MD_INLINE Integers multiplyPairs(Integers a, Integers b) {
  return Integers(_mm512_madd_epi16(__m512i(a), __m512i(b)));
}

MD_INLINE void deinterleave(Integers a, Integers b, Integers& even, Integers& odd) {
  even = Integers(_mm512_maskz_shuffle_ps(firstLanes(kLanes), __m512(a), __m512(b), 0x88));
  odd = Integers(_mm512_maskz_shuffle_ps(firstLanes(kLanes), __m512(a), __m512(b), 0xDD));
}

MD_INLINE __m128i loadQuad(const void* in) {
  return _mm_loadu_si128(static_cast<const __m128i*>(in));
}

MD_INLINE Integers repeatQuad(const void* in) {
  return Integers(_mm512_maskz_broadcast_i32x4(firstLanes(kLanes), loadQuad(in)));
}

MD_INLINE Integers loadQuads(const uint8_t* const* rows, int64_t offset) {
  auto quads = __m512i(repeatQuad(rows[0] + offset));
  quads = _mm512_mask_broadcast_i32x4(quads, 0x00F0, loadQuad(rows[1] + offset));
  quads = _mm512_mask_broadcast_i32x4(quads, 0x0F00, loadQuad(rows[2] + offset));
  quads = _mm512_mask_broadcast_i32x4(quads, 0xF000, loadQuad(rows[3] + offset));
  return Integers(quads);
}

}  // namespace
}  // namespace md::cpu

#include "cpu/simd/table.h"

MD_END_TARGET

constexpr md::cpu::Loops md::cpu::kAvx512Loops = MD_LOOPS("avx512");

#endif
