// Turns a function of one lane's values into a step that computes a whole warp's.
#pragma once

#include <cstdint>
#include <utility>

#include "simulator/ptx/bits.h"
#include "simulator/ptx/program.h"
#include "simulator/ptx/run/vectors.h"

namespace sim::ptx {

struct Operation {
  Compute compute;
  uint8_t resultBytes;
};

template <auto Function, class Signature = decltype(Function)>
struct Lanewise;

template <auto Function, class Result, class... Arguments>
struct Lanewise<Function, Result (*)(Arguments...)> {
  static_assert(((sizeof(Arguments) >= 4) && ... && (sizeof(Result) >= 4)));
  static constexpr uint8_t kResultBytes = sizeof(Result);

  template <size_t... Position>
  SIM_INLINE static void apply(uint8_t* out, const Banks& banks, const Slot* in,
                               std::index_sequence<Position...>) {
    const uint8_t* const inputs[] = {banks[in[Position]]...};
    // Lane by lane, `out` is either apart from an input or the very same place.
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (size_t lane = 0; lane < kWarpSize; ++lane) {
      const Result result =
          Function(loadAs<Arguments>(inputs[Position] + lane * sizeof(Arguments))...);
      std::memcpy(out + lane * sizeof result, &result, sizeof result);
    }
  }

  static void plain(uint8_t* out, const Banks& banks, const Slot* in) {
    apply(out, banks, in, std::index_sequence_for<Arguments...>());
  }

  SIM_WIDE_VECTORS static void wide(uint8_t* out, const Banks& banks, const Slot* in) {
    apply(out, banks, in, std::index_sequence_for<Arguments...>());
  }
};

template <auto Function>
Operation operation() {
  return {Lanewise<Function>::plain, Lanewise<Function>::kResultBytes};
}

// For what inner loops are made of. It costs twice as much to compile.
template <auto Function>
Operation hotOperation() {
  using Steps = Lanewise<Function>;
  return {hasWideVectors() ? Steps::wide : Steps::plain, Steps::kResultBytes};
}

// These choose the instance of `Family::apply<T>` that suits a PTX type.
template <class Family, class Narrow = uint32_t, class Wide = uint64_t>
Operation byWidth(Type type) {
  return type.isWide() ? operation<Family::template apply<Wide>>()
                       : operation<Family::template apply<Narrow>>();
}

template <class Family, class Narrow = uint32_t, class Wide = uint64_t>
Operation hotByWidth(Type type) {
  return type.isWide() ? hotOperation<Family::template apply<Wide>>()
                       : hotOperation<Family::template apply<Narrow>>();
}

template <class Family>
Operation bySign(Type type) {
  return type.isSigned() ? byWidth<Family, int32_t, int64_t>(type) : byWidth<Family>(type);
}

template <class Family>
Operation hotBySign(Type type) {
  return type.isSigned() ? hotByWidth<Family, int32_t, int64_t>(type) : hotByWidth<Family>(type);
}

}  // namespace sim::ptx
