// How atom, red and redux combine values. Each function takes and gives a value's bits.
#include "simulator/ptx/lower/instruction.h"

namespace sim::ptx {
namespace {

uint64_t add(uint64_t old, uint64_t b, uint64_t) {
  return old + b;
}

uint64_t bitAnd(uint64_t old, uint64_t b, uint64_t) {
  return old & b;
}

uint64_t bitOr(uint64_t old, uint64_t b, uint64_t) {
  return old | b;
}

uint64_t bitXor(uint64_t old, uint64_t b, uint64_t) {
  return old ^ b;
}

uint64_t exchange(uint64_t, uint64_t b, uint64_t) {
  return b;
}

uint64_t compareAndSwap(uint64_t old, uint64_t b, uint64_t c) {
  return old == b ? c : old;
}

uint64_t increment(uint64_t old, uint64_t b, uint64_t) {
  return old >= b ? 0 : old + 1;
}

uint64_t decrement(uint64_t old, uint64_t b, uint64_t) {
  return old == 0 || old > b ? b : old - 1;
}

template <class T, bool Largest>
uint64_t extreme(uint64_t old, uint64_t b, uint64_t) {
  return (static_cast<T>(old) < static_cast<T>(b)) == Largest ? b : old;
}

// Hardware flushes subnormals here, whatever the kernel was compiled with.
uint64_t addFloat32(uint64_t old, uint64_t b, uint64_t) {
  const auto valueOf = [](uint64_t bits) {
    return flushSubnormal(bitCast<float>(static_cast<uint32_t>(bits)));
  };
  return bitCast<uint32_t>(flushSubnormal(valueOf(old) + valueOf(b)));
}

uint64_t addFloat64(uint64_t old, uint64_t b, uint64_t) {
  return bitCast<uint64_t>(bitCast<double>(old) + bitCast<double>(b));
}

// Of a single half, only the low 16 bits are stored.
template <class Format>
uint64_t addHalves(uint64_t old, uint64_t b, uint64_t) {
  const auto sumAt = [&](int shift) {
    const double sum = double{Format::widen(old >> shift)} + Format::widen(b >> shift);
    return Format::narrow(sum, FE_TONEAREST) << shift;
  };
  return sumAt(0) | sumAt(16);
}

template <bool Largest>
Update extremeOf(Type type) {
  if (!type.isSigned()) return extreme<uint64_t, Largest>;
  return type.isWide() ? extreme<int64_t, Largest> : extreme<int32_t, Largest>;
}

}  // namespace

Update takeUpdate(Instruction& in, Type type) {
  if (type.isFloat()) {
    in.requireOneOf({".add"});
    if (!type.isHalf()) return type.isWide() ? addFloat64 : addFloat32;
    in.requireOneOf({".noftz"});
    return type.kind == Type::kFloat ? addHalves<Float16> : addHalves<BFloat16>;
  }
  const Update updates[] = {
      add,      bitAnd,         bitOr,     bitXor,   extremeOf<false>(type), extremeOf<true>(type),
      exchange, compareAndSwap, increment, decrement};
  return updates[in.requireOneOf(
      {".add", ".and", ".or", ".xor", ".min", ".max", ".exch", ".cas", ".inc", ".dec"})];
}

}  // namespace sim::ptx
