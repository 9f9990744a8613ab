// The loops for NEON, which every arm64 processor has: 32 registers of 4 floats.
#include "cpu/simd/prelude.h"

#ifdef __aarch64__
#include <arm_neon.h>

namespace md::cpu {
namespace {

constexpr int64_t kLanes = 4;
constexpr int kPanelVectors = 4;
constexpr int64_t kPackFloats = int64_t{48} * 1024;
using Vector = float __attribute__((vector_size(16)));

// NEON has no masked loads or stores.
MD_INLINE Vector loadFirst(const float* in, int64_t count, float padding) {
  float32x4_t value = vdupq_n_f32(padding);
  if (count > 0) value = vld1q_lane_f32(in, value, 0);
  if (count > 1) value = vld1q_lane_f32(in + 1, value, 1);
  if (count > 2) value = vld1q_lane_f32(in + 2, value, 2);
  if (count > 3) value = vld1q_lane_f32(in + 3, value, 3);
  return Vector(value);
}

MD_INLINE void storeFirst(float* out, Vector value, int64_t count) {
  if (count > 0) out[0] = value[0];
  if (count > 1) out[1] = value[1];
  if (count > 2) out[2] = value[2];
  if (count > 3) out[3] = value[3];
}

MD_INLINE Vector widenHalfBits(uint16x4_t bits) {
  return Vector(vcvt_f32_f16(vreinterpret_f16_u16(bits)));
}

MD_INLINE Vector load(const Half* in) {
  return widenHalfBits(vld1_u16(reinterpret_cast<const uint16_t*>(in)));
}

MD_INLINE Vector load(const BFloat16* in) {
  return Vector(vshll_n_u16(vld1_u16(reinterpret_cast<const uint16_t*>(in)), 16));
}

MD_INLINE void interleave(Vector a, Vector b, Vector& low, Vector& high) {
  low = Vector(vzip1q_f32(float32x4_t(a), float32x4_t(b)));
  high = Vector(vzip2q_f32(float32x4_t(a), float32x4_t(b)));
}

using Integers = int32_t __attribute__((vector_size(16)));

MD_INLINE Integers multiplyPairs(Integers a, Integers b) {
  const auto x = int16x8_t(a);
  const auto y = int16x8_t(b);
  return Integers(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}

MD_INLINE void deinterleave(Integers a, Integers b, Integers& even, Integers& odd) {
  even = Integers(vuzp1q_s32(int32x4_t(a), int32x4_t(b)));
  odd = Integers(vuzp2q_s32(int32x4_t(a), int32x4_t(b)));
}

MD_INLINE Integers repeatQuad(const void* in) {
  return Integers(vld1q_u8(static_cast<const uint8_t*>(in)));
}

MD_INLINE Integers loadQuads(const uint8_t* const* rows, int64_t offset) {
  return repeatQuad(rows[0] + offset);
}

}  // namespace
}  // namespace md::cpu

#include "cpu/simd/table.h"

constexpr md::cpu::Loops md::cpu::kNeonLoops = MD_LOOPS("neon");

#endif
