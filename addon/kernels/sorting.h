// What the CPU and CUDA share of sorting: the order of values, as an order of unsigned integers.
#pragma once

#include <cstdint>

#include "kernels/cast.h"

namespace md {

// Keys ascend as values do. Every NaN has the largest, and both zeros have the same.
MD_INLINE uint32_t sortKey(float value) {
  constexpr uint32_t kSign = 0x80000000U;
  const uint32_t magnitude = bitsOf(value) & ~kSign;
  const uint32_t key = (bitsOf(value) & kSign) != 0 ? kSign - magnitude : kSign + magnitude;
  return isNaN(value) ? UINT32_MAX : key;
}

MD_INLINE uint64_t sortKey(int64_t value) {
  return static_cast<uint64_t>(value) ^ (uint64_t{1} << 63);
}

// No two entries of a row are equal, so any algorithm that sorts them is stable.
template <typename Word>
struct alignas(2 * sizeof(Word)) SortEntry {
  Word key;  // With its bits inverted for a descending sort.
  Word position;

  MD_HOST_DEVICE bool operator<(const SortEntry& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

}  // namespace md
