// What the products of one row with a matrix share. Their time is that of reading the matrix, and a
// core reads almost twice as fast from several places far apart as from one.
#pragma once

#include "cpu/simd/vector.h"

namespace md::cpu {
namespace {

constexpr int64_t kLineBytes = 64;

// How far along a stream is fetched ahead.
constexpr int64_t kStreamLead = 4 * kLineBytes;

// Divides `count` rows among kCount streams, each of which reads consecutive ones.
template <int kCount>
class Streams {
 public:
  MD_INLINE explicit Streams(int64_t count) : count_(count), steps_(divideUp(count, kCount)) {}

  MD_INLINE int64_t steps() const { return steps_; }
  MD_INLINE bool has(int stream, int64_t step) const { return stream * steps_ + step < count_; }

  // A stream that has ended repeats the last row.
  MD_INLINE int64_t row(int stream, int64_t step) const {
    return std::min(stream * steps_ + step, count_ - 1);
  }

 private:
  int64_t count_;
  int64_t steps_;
};

// Adds the halves of each vector, and interleaves the two results.
MD_INLINE Vector fold(Vector a, Vector b) {
  Vector low;
  Vector high;
  interleave(a, b, low, high);
  return low + high;
}

// The sum of each of four vectors' lanes, in fewer steps than one at a time takes.
MD_INLINE void sumLanes(float* totals, const Vector* vectors) {
  using Four = float __attribute__((vector_size(16)));
  const Vector sums = fold(fold(vectors[0], vectors[2]), fold(vectors[1], vectors[3]));
  Four parts[kLanes / 4];
  memcpy(parts, &sums, sizeof(sums));
  MD_UNROLL
  for (int part = 1; part < kLanes / 4; ++part) {
    parts[0] += parts[part];
  }
  memcpy(totals, parts, sizeof(Four));
}

}  // namespace
}  // namespace md::cpu
