// Loops that treat each element alone. They call the scalar maths that CUDA shares, and leave the
// vectorising to the compiler.
#pragma once

#include "cpu/simd/vector.h"

namespace md::cpu {
namespace {

template <typename Row>
using ResultOf = std::conditional_t<Row::kDomain == Domain::kCompare, uint8_t, float>;

// With a whole number of vectors, the compiler writes no scalar copy of the loop for a remainder.
template <typename Row>
__attribute__((noinline)) void mapVectors(ResultOf<Row>* out, const float* a, const float* b,
                                          int64_t vectors) {
  MD_INDEPENDENT
  for (int64_t i = 0; i < vectors * kLanes; ++i)
    out[i] = Row::apply(a[i], b[i]);
}

template <typename Row>
void mapFloats(void* result, const void* first, const void* second, int64_t count) {
  auto* out = static_cast<ResultOf<Row>*>(result);
  const auto* a = static_cast<const float*>(first);
  const auto* b = Row::kInputs == 2 ? static_cast<const float*>(second) : a;
  const int64_t rest = count % kLanes;
  const int64_t whole = count - rest;
  if (whole > 0) mapVectors<Row>(out, a, b, whole / kLanes);
  if (rest == 0) return;

  float lastA[kLanes];
  float lastB[kLanes];
  ResultOf<Row> last[kLanes];
  store(lastA, loadFirst(a + whole, rest, 1));
  store(lastB, loadFirst(b + whole, rest, 1));
  mapVectors<Row>(last, lastA, lastB, 1);
  if constexpr (Row::kDomain == Domain::kCompare) {
    memcpy(out + whole, last, rest);
  } else {
    storeFirst(out + whole, load(last), rest);
  }
}

template <typename Bits>
void chooseBits(void* out, const Bool* condition, const void* a, const void* b, int64_t count) {
  MD_INDEPENDENT
  for (int64_t i = 0; i < count; ++i) {
    Bits ifTrue;
    Bits ifFalse;
    memcpy(&ifTrue, static_cast<const Bits*>(a) + i, sizeof(Bits));
    memcpy(&ifFalse, static_cast<const Bits*>(b) + i, sizeof(Bits));
    const Bits chosen = condition[i].bits != 0 ? ifTrue : ifFalse;
    memcpy(static_cast<Bits*>(out) + i, &chosen, sizeof(Bits));
  }
}

inline void choose(void* out, const Bool* condition, const void* a, const void* b, int64_t count,
                   int64_t elementSize) {
  if (elementSize == 1) chooseBits<uint8_t>(out, condition, a, b, count);
  if (elementSize == 2) chooseBits<uint16_t>(out, condition, a, b, count);
  if (elementSize == 4) chooseBits<uint32_t>(out, condition, a, b, count);
  if (elementSize == 8) chooseBits<uint64_t>(out, condition, a, b, count);
}

// The processor's own float16 conversions would treat NaN differently from other back ends.
inline void widenHalves(float* out, const void* in, DType dtype, int64_t count) {
  const auto* bits = static_cast<const uint16_t*>(in);
  if (dtype == DType::kFloat16) {
    for (int64_t i = 0; i < count; ++i)
      out[i] = widen(Half{bits[i]});
  } else {
    for (int64_t i = 0; i < count; ++i)
      out[i] = widen(BFloat16{bits[i]});
  }
}

inline void narrowToHalves(void* out, DType dtype, const float* in, int64_t count) {
  auto* bits = static_cast<uint16_t*>(out);
  if (dtype == DType::kFloat16) {
    for (int64_t i = 0; i < count; ++i)
      bits[i] = toHalf(in[i]).bits;
  } else {
    for (int64_t i = 0; i < count; ++i)
      bits[i] = toBFloat16(in[i]).bits;
  }
}

MD_INLINE void storeBlock(float* out, const RandomBlock<float>& block) {
  for (int i = 0; i < kRandomBlockSize; ++i)
    out[i] = block.values[i];
}

inline void uniform(float* out, uint64_t seed, uint64_t draw, int64_t first, int64_t blocks,
                    DType dtype) {
  for (int64_t i = 0; i < blocks; ++i) {
    storeBlock(out + i * kRandomBlockSize, uniformBlock(seed, draw, first + i, dtype));
  }
}

inline void normal(float* out, uint64_t seed, uint64_t draw, int64_t first, int64_t blocks) {
  for (int64_t i = 0; i < blocks; ++i) {
    storeBlock(out + i * kRandomBlockSize, normalBlock(seed, draw, first + i));
  }
}

// Optimizer state whose gradient stays at zero decays to a subnormal number, where rounding holds
// it for ever. Processors are slow with those, and one is far too small to move a parameter.
inline float flushSubnormal(float value) {
  return fabsf(value) < 0x1p-126F ? 0.0F : value;
}

inline void sgd(SgdStep step, float* parameter, const float* gradient, float* velocity,
                int64_t count) {
  if (velocity == nullptr) {
    MD_INDEPENDENT
    for (int64_t i = 0; i < count; ++i)
      parameter[i] = step.apply(parameter[i], gradient[i]);
    return;
  }
  MD_INDEPENDENT
  for (int64_t i = 0; i < count; ++i) {
    float newVelocity = velocity[i];
    parameter[i] = step.apply(parameter[i], gradient[i], newVelocity);
    velocity[i] = flushSubnormal(newVelocity);
  }
}

inline void adamW(AdamWStep step, float* parameter, const float* gradient, float* mean,
                  float* variance, int64_t count) {
  MD_INDEPENDENT
  for (int64_t i = 0; i < count; ++i) {
    float newMean = mean[i];
    float newVariance = variance[i];
    parameter[i] = step.apply(parameter[i], gradient[i], newMean, newVariance);
    mean[i] = flushSubnormal(newMean);
    variance[i] = flushSubnormal(newVariance);
  }
}

}  // namespace
}  // namespace md::cpu
