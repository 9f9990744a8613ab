// What every instruction set does alike with its Vector.
#pragma once

namespace md::cpu {
namespace {

constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
constexpr int64_t kLineFloats = 16;

MD_INLINE Vector load(const float* in) {
  Vector value;
  memcpy(&value, in, sizeof(value));
  return value;
}

MD_INLINE void store(float* out, Vector value) {
  memcpy(out, &value, sizeof(value));
}

template <typename Stored>
MD_INLINE Vector loadFirst(const Stored* in, int64_t count, float padding) {
  float lanes[kLanes];
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    lanes[lane] = lane < count ? widen(in[lane]) : padding;
  }
  return load(lanes);
}

// These two take the number of elements that remain, which may be more than a vector holds.
template <typename Stored>
MD_INLINE Vector loadUpTo(const Stored* in, int64_t count, float padding = 0) {
  return count >= kLanes ? load(in) : loadFirst(in, count, padding);
}

MD_INLINE void storeUpTo(float* out, Vector value, int64_t count) {
  if (count >= kLanes) {
    store(out, value);
  } else {
    storeFirst(out, value, count);
  }
}

// The address may lie outside any buffer, so it is not formed by pointer arithmetic.
template <typename T>
MD_INLINE void prefetch(const T* base, int64_t offset) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(base) + offset * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

MD_INLINE float sumOfLanes(Vector value) {
  MD_UNROLL
  for (int64_t width = kLanes; width > 1; width /= 2) {
    Vector low;
    Vector high;
    interleave(value, value, low, high);
    value = low + high;
  }
  return value[0];
}

MD_INLINE Vector larger(Vector a, Vector b) {
  return a > b ? a : b;
}

MD_INLINE float largestLane(Vector value) {
  MD_UNROLL
  for (int64_t width = kLanes; width > 1; width /= 2) {
    Vector low;
    Vector high;
    interleave(value, value, low, high);
    value = larger(low, high);
  }
  return value[0];
}

// Interleaving the upper half of the rows with the lower, log2(kLanes) times, transposes them. As a
// template, it gives way to an instruction set's own.
template <typename = void>
MD_INLINE void transpose(Vector (&rows)[kLanes]) {
  MD_UNROLL
  for (int64_t width = kLanes; width > 1; width /= 2) {
    Vector next[kLanes];
    MD_UNROLL
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      interleave(rows[i], rows[i + kLanes / 2], next[2 * i], next[2 * i + 1]);
    }
    MD_UNROLL
    for (int64_t i = 0; i < kLanes; ++i)
      rows[i] = next[i];
  }
}

}  // namespace
}  // namespace md::cpu
