// Sums and maxima along a dimension. A long one takes several passes rather than atomics, so that
// the same input always gives the same bits.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/reduce_parameters.h"
#include "cuda/kernels/threads.cuh"
#include "kernels/arithmetic.h"

namespace md::cuda {

template <typename T>
struct Sum {
  using State = T;

  __device__ static T identity() { return 0; }

  __device__ static T read(const ReduceParameters& p, int64_t offset, int64_t /*position*/) {
    return load<T>(p.in, p.inType, offset);
  }

  __device__ T operator()(T a, T b) const { return a + b; }

  __device__ static void write(const ReduceParameters& p, int64_t offset, T sum) {
    if constexpr (std::is_same_v<T, float>) sum /= p.divisor;
    store(p.out, p.outType, offset, sum);
  }
};

template <typename T>
struct Candidate {
  T value;
  int64_t position;
};

template <typename T>
__device__ Candidate<T> exchange(Candidate<T> candidate, int distance) {
  return {exchange(candidate.value, distance), exchange(candidate.position, distance)};
}

template <typename T>
struct Max {
  using State = Candidate<T>;

  // It loses even to its equal, by coming later.
  __device__ static State identity() {
    if constexpr (std::is_same_v<T, float>) {
      return {-INFINITY, INT64_MAX};
    } else {
      return {INT64_MIN, INT64_MAX};
    }
  }

  __device__ static State read(const ReduceParameters& p, int64_t offset, int64_t position) {
    return {load<T>(p.in, p.inType, offset), p.inPositions ? p.inPositions[offset] : position};
  }

  __device__ State operator()(State a, State b) const {
    if (math::beats(a.value, b.value)) return a;
    if (math::beats(b.value, a.value)) return b;
    return a.position < b.position ? a : b;
  }

  __device__ static void write(const ReduceParameters& p, int64_t offset, State best) {
    if (p.out) store(p.out, p.outType, offset, best.value);
    if (p.outPositions) p.outPositions[offset] = best.position;
  }
};

template <typename Reducer>
__device__ void reduce(const ReduceParameters& p) {
  const bool byWarp = p.lanes == kWarpSize;
  const int lane = byWarp ? laneIndex() : 0;
  const uint64_t first = byWarp ? gridThreadIndex() / kWarpSize : gridThreadIndex();
  const uint64_t step = byWarp ? gridThreadCount() / kWarpSize : gridThreadCount();
  const Reducer combine;

  // The lanes that share a result leave this loop together.
  for (uint64_t result = first; result < p.outer * p.parts * p.inner; result += step) {
    const int64_t part = result / p.inner % p.parts;
    const int64_t start = result / p.inner / p.parts * p.length * p.inner + result % p.inner;

    typename Reducer::State state = Reducer::identity();
#pragma unroll 2
    for (int64_t i = part * p.lanes + lane; i < p.length; i += p.parts * p.lanes) {
      state = combine(state, Reducer::read(p, start + i * p.inner, i));
    }
    if (byWarp) state = reduceWarp(state, combine);
    if (lane == 0) Reducer::write(p, result, state);
  }
}

MD_KERNEL(kBlockThreads) sumFloat(const ReduceParameters p) {
  reduce<Sum<float>>(p);
}

// Unsigned, so that overflow wraps.
MD_KERNEL(kBlockThreads) sumInteger(const ReduceParameters p) {
  reduce<Sum<uint64_t>>(p);
}

MD_KERNEL(kBlockThreads) maxFloat(const ReduceParameters p) {
  reduce<Max<float>>(p);
}

MD_KERNEL(kBlockThreads) maxInteger(const ReduceParameters p) {
  reduce<Max<int64_t>>(p);
}

}  // namespace md::cuda
