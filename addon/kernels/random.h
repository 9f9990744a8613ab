// Random numbers with the same bits on every back end. Element i of a draw is value i % 4 of block
// i / 4, which depends on nothing but the seed, the draw and the block, so any thread can make it.
#pragma once

#include <math.h>

#include <cstdint>

#include "kernels/cast.h"
#include "kernels/scalar_math.h"

namespace md {

constexpr int kRandomBlockSize = 4;

template <typename T>
struct RandomBlock {
  T values[kRandomBlockSize];
};

// Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
MD_INLINE RandomBlock<uint32_t> philox(uint64_t seed, uint64_t draw, uint64_t block) {
  auto key0 = static_cast<uint32_t>(seed);
  auto key1 = static_cast<uint32_t>(seed >> 32);
  auto x0 = static_cast<uint32_t>(block);
  auto x1 = static_cast<uint32_t>(block >> 32);
  auto x2 = static_cast<uint32_t>(draw);
  auto x3 = static_cast<uint32_t>(draw >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53U} * x0;
    const uint64_t second = uint64_t{0xCD9E8D57U} * x2;
    x0 = static_cast<uint32_t>(second >> 32) ^ x1 ^ key0;
    x1 = static_cast<uint32_t>(second);
    x2 = static_cast<uint32_t>(first >> 32) ^ x3 ^ key1;
    x3 = static_cast<uint32_t>(first);
    key0 += 0x9E3779B9U;
    key1 += 0xBB67AE85U;
  }
  return {{x0, x1, x2, x3}};
}

// The top `count` bits as a fraction in [0, 1).
MD_INLINE float fraction(uint32_t bits, int count) {
  return static_cast<float>(static_cast<int32_t>(bits >> (32 - count))) * math::powerOfTwo(-count);
}

// Each value has no more bits than `dtype` holds, so that the cast to it cannot round up to 1.
MD_INLINE RandomBlock<float> uniformBlock(uint64_t seed, uint64_t draw, uint64_t block,
                                          DType dtype) {
  const int count = dtype == DType::kFloat16 ? 11 : dtype == DType::kBFloat16 ? 8 : 24;
  const RandomBlock<uint32_t> bits = philox(seed, draw, block);
  return {{fraction(bits.values[0], count), fraction(bits.values[1], count),
           fraction(bits.values[2], count), fraction(bits.values[3], count)}};
}

// The Box-Muller transform. It has no sum that a compiler could fuse with an inexact product.
MD_INLINE void normalPair(uint32_t radiusBits, uint32_t angleBits, float& first, float& second) {
  using math::fusedPolynomial;
  using math::product;
  const auto odd = static_cast<float>(static_cast<int32_t>((radiusBits >> 8) | 1U));
  const float radius = sqrtf(product(-2.0F, math::logOfNormal(odd, -24)));

  // An angle within an eighth of a turn of 0. Two spare bits then reflect it to any quadrant.
  const auto steps = static_cast<float>((static_cast<int32_t>(angleBits) >> 7) | 1);
  const float angle = product(steps, 0.78539816F * 0x1p-24F);
  const float square = product(angle, angle);
  const float sine = product(
      angle, fusedPolynomial(square, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880));
  const float cosine = fusedPolynomial(square, 1.0F, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320);
  const float signedRadius = (angleBits & 1U) != 0 ? -radius : radius;
  const bool swapped = (angleBits & 2U) != 0;
  first = product(signedRadius, swapped ? sine : cosine);
  second = product(signedRadius, swapped ? cosine : sine);
}

MD_INLINE RandomBlock<float> normalBlock(uint64_t seed, uint64_t draw, uint64_t block) {
  const RandomBlock<uint32_t> bits = philox(seed, draw, block);
  RandomBlock<float> normal;
  normalPair(bits.values[0], bits.values[1], normal.values[0], normal.values[1]);
  normalPair(bits.values[2], bits.values[3], normal.values[2], normal.values[3]);
  return normal;
}

}  // namespace md
