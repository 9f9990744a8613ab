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

MD_INLINE Vector repeat(Half value) {
  const __m256i halves = _mm256_set1_epi16(static_cast<int16_t>(value.bits));
  return _mm512_maskz_cvtph_ps(firstLanes(kLanes), halves);
}

MD_INLINE Integers multiplyPairs(Integers a, Integers b) {
  return Integers(_mm512_madd_epi16(__m512i(a), __m512i(b)));
}

// One vector holds a whole block.
template <int kBits>
MD_INLINE Integers loadCodes(const uint8_t* codes, int /*part*/) {
  __m256i bytes;
  if constexpr (kBits == 8) {
    bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes));
  } else {
    const __m128i both = _mm_loadu_si128(reinterpret_cast<const __m128i*>(codes));
    const __m256i shifted = _mm256_set_m128i(_mm_srli_epi16(both, 4), both);
    const __m256i nibbles = _mm256_and_si256(shifted, _mm256_set1_epi8(15));
    bytes = _mm256_sub_epi8(nibbles, _mm256_set1_epi8(kNibbleOffset));
  }
  return Integers(_mm512_cvtepi8_epi16(bytes));
}

}  // namespace
}  // namespace md::cpu

#include "cpu/simd/table.h"

MD_END_TARGET

constexpr md::cpu::Loops md::cpu::kAvx512Loops = MD_LOOPS("avx512");

#endif
