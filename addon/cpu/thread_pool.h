// Shares a launch among threads. Kernels divide their work so that no result depends on how many
// threads there are, or on which of them ran a part.
#pragma once

#include <algorithm>
#include <cstdint>

namespace md::cpu {

constexpr int64_t divideUp(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t roundUp(int64_t value, int64_t multiple) {
  return divideUp(value, multiple) * multiple;
}

// The fewest elements worth handing to another thread, when each takes a few instructions and when
// each takes a few dozen.
constexpr int64_t kCheapGrain = 16384;
constexpr int64_t kCostlyGrain = 4096;

using RangeBody = void (*)(const void* context, int64_t begin, int64_t end);

void shareRange(int64_t count, int64_t grain, RangeBody body, const void* context);

// Calls body(begin, end) on ranges that cover [0, count), each but the last a multiple of `grain`.
// Returns when all have ended, and then throws what the first to fail threw.
template <typename Body>
void parallelFor(int64_t count, int64_t grain, const Body& body) {
  if (count <= grain) {
    body(int64_t{0}, count);
    return;
  }
  const RangeBody call = [](const void* context, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(context))(begin, end);
  };
  shareRange(count, grain, call, &body);
}

// How many items of `itemSize` make up a grain.
inline int64_t itemsPerGrain(int64_t grain, int64_t itemSize) {
  return divideUp(grain, std::max<int64_t>(itemSize, 1));
}

}  // namespace md::cpu
