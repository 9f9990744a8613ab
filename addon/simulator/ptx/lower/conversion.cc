// cvt. Most conversions pass through float64 or a 64-bit integer, which hold every narrower value.
#include <cmath>
#include <limits>

#include "simulator/ptx/lower/instruction.h"

namespace sim::ptx {
namespace {

template <class To>
struct ConvertTo {
  template <class From>
  static To apply(From value) {
    return static_cast<To>(value);
  }
};

struct ClampToUnit {
  template <class T>
  static T apply(T value) {
    return value > 0 ? std::min(value, T{1}) : 0;
  }
};

// Keeps only the sign where the exponent is 0.
struct Flush {
  template <class T>
  static T apply(T bits, T exponent, T sign) {
    return (bits & exponent) == 0 ? bits & sign : bits;
  }
};

double roundToEven(double value) {
  return std::nearbyint(value);
}

double roundToZero(double value) {
  return std::trunc(value);
}

double roundDown(double value) {
  return std::floor(value);
}

double roundUp(double value) {
  return std::ceil(value);
}

template <class Integer>
Integer saturate(double value, Integer lowest, Integer highest, Integer ifNan) {
  if (std::isnan(value)) return ifNan;
  if (value <= static_cast<double>(lowest)) return lowest;
  return value >= static_cast<double>(highest) ? highest : static_cast<Integer>(value);
}

uint64_t highestOf(Type type) {
  return ~uint64_t{0} >> (64 - type.bits + type.isSigned());
}

uint64_t lowestOf(Type type) {
  return type.isSigned() ? ~highestOf(type) : 0;
}

// Applies .rni, .rzi, .rmi or .rpi to a float64, if one of them is there.
std::optional<Slot> roundToWhole(Instruction& in, Slot value) {
  const Operation operations[] = {operation<roundToEven>(), operation<roundToZero>(),
                                  operation<roundDown>(), operation<roundUp>()};
  const int position = in.takeOneOf({".rni", ".rzi", ".rmi", ".rpi"});
  if (position < 0) return std::nullopt;
  return in.builder.compute(operations[position], {value});
}

int requireRounding(Instruction& in) {
  const auto rounding = in.takeRounding();
  if (!rounding) in.unsupported();
  return *rounding;
}

Slot integerToInteger(Instruction& in, Slot value, Type from, Type to) {
  Builder& builder = in.builder;
  // `value` has been extended to 32 bits already.
  Type held{from.kind, std::max<uint8_t>(from.bits, 32)};
  if (in.take(".sat")) {
    value = builder.resize(value, held, kB64);
    held.bits = 64;
    const Slot highest = builder.constant(std::min(highestOf(to), highestOf(held)), held);
    value = builder.compute(basic::minimum(held), {value, highest});
    if (from.isSigned()) {
      value = builder.compute(basic::maximum(held), {value, builder.constant(lowestOf(to), held)});
    }
  }
  return builder.resize(value, held, to);
}

Slot integerToFloat(Instruction& in, Slot value, Type from, Type to) {
  Builder& builder = in.builder;
  const int rounding = requireRounding(in);
  if (!to.isHalf()) {
    const Operation convert =
        to.isWide() ? bySign<ConvertTo<double>>(from) : bySign<ConvertTo<float>>(from);
    return builder.compute(convert, {value}, rounding);
  }
  // It would be rounded twice.
  if (from.isWide() && to.kind == Type::kBFloat) in.unsupported();
  return fromFloat64(builder, builder.compute(bySign<ConvertTo<double>>(from), {value}), to,
                     rounding);
}

Slot floatToInteger(Instruction& in, Slot value, Type from, Type to) {
  Builder& builder = in.builder;
  in.take(".sat");  // It always does.
  const auto whole = roundToWhole(in, toFloat64(builder, value, from));
  if (!whole) in.unsupported();

  // NaN gives 0, except that with 64 bits on either side it gives only the top bit.
  const uint64_t ifNan = from.isWide() || to.isWide() ? uint64_t{1} << (to.bits - 1) : 0;
  const Slot result = builder.compute(
      to.isSigned() ? operation<saturate<int64_t>>() : operation<saturate<uint64_t>>(),
      {*whole, builder.constant(lowestOf(to), kB64), builder.constant(highestOf(to), kB64),
       builder.constant(ifNan, kB64)});
  return builder.resize(result, kB64, to);
}

Slot floatToFloat(Instruction& in, Slot value, Type from, Type to) {
  Builder& builder = in.builder;
  const bool saturates = in.take(".sat");
  if (from.isHalf() && to.bits == 32 && !saturates) {
    const bool isFloat16 = from.kind == Type::kFloat;
    return builder.compute(
        isFloat16 ? hotOperation<Float16::widen>() : hotOperation<BFloat16::widen>(), {value});
  }

  value = toFloat64(builder, value, from);
  if (from.bits == to.bits) value = roundToWhole(in, value).value_or(value);
  if (saturates) value = clampToUnit(builder, value, kF64);
  const int rounding =
      to.bits < from.bits ? requireRounding(in) : in.takeRounding().value_or(FE_TONEAREST);
  return fromFloat64(builder, value, to, rounding);
}

void lowerToPair(Instruction& in, Type from, Type to) {
  if (!from.isFloat() || from.isHalf() || from.isWide()) in.unsupported();
  Builder& builder = in.builder;
  const int rounding = requireRounding(in);
  const auto convert = [&](size_t position) {
    return fromFloat64(builder, toFloat64(builder, in.read(position, from), from), to, rounding);
  };
  const Slot high = convert(1);
  in.write(to, packHalves(builder, convert(2), high));
}

void lowerConvert(Instruction& in) {
  Builder& builder = in.builder;
  const Type to = in.takeType();
  const Type from = in.takeType();
  if (from.packed || from.bits < 8 || to.bits < 8) in.unsupported();
  if (to.packed) return lowerToPair(in, from, to);

  const auto isFloat32 = [](Type type) { return type.isFloat() && type.bits == 32; };
  const bool flushes = in.take(".ftz");
  Slot value = in.read(in.operand(1), from, true);
  if (flushes && isFloat32(from)) value = flushSubnormals(builder, value, from);

  if (from.isFloat()) {
    value = (to.isFloat() ? floatToFloat : floatToInteger)(in, value, from, to);
  } else {
    value = (to.isFloat() ? integerToFloat : integerToInteger)(in, value, from, to);
  }
  if (flushes && isFloat32(to)) value = flushSubnormals(builder, value, to);
  in.write(in.operand(0), to, value, true);
}

}  // namespace

Slot toFloat64(Builder& builder, Slot value, Type from) {
  if (from.isWide()) return value;
  if (from.kind == Type::kBFloat) {
    value = builder.compute(hotOperation<BFloat16::widen>(), {value});
  } else if (from.isHalf()) {
    value = builder.compute(hotOperation<Float16::widen>(), {value});
  }
  return builder.compute(operation<ConvertTo<double>::apply<float>>(), {value});
}

Slot fromFloat64(Builder& builder, Slot value, Type to, int rounding) {
  if (to.isWide()) return value;
  if (!to.isHalf()) {
    return builder.compute(operation<ConvertTo<float>::apply<double>>(), {value}, rounding);
  }
  const Operation narrow =
      to.kind == Type::kFloat ? operation<Float16::narrow>() : operation<BFloat16::narrow>();
  return builder.compute(narrow, {value, builder.constant(rounding)});
}

Slot flushSubnormals(Builder& builder, Slot value, Type type) {
  uint64_t exponent = type.isWide() ? 0x7ff0000000000000 : 0x7f800000;
  if (type.isHalf())
    exponent = type.kind == Type::kFloat ? Float16::kInfinity : BFloat16::kInfinity;
  const uint64_t sign = uint64_t{1} << (type.isHalf() ? 15 : type.bits - 1);
  return builder.compute(byWidth<Flush>(type),
                         {value, builder.constant(exponent, type), builder.constant(sign, type)});
}

Slot clampToUnit(Builder& builder, Slot value, Type type) {
  return builder.compute(byWidth<ClampToUnit, float, double>(type), {value});
}

Slot packHalves(Builder& builder, Slot low, Slot high) {
  low = builder.compute(basic::bitAnd(kB32), {low, builder.constant(0xffff)});
  high = builder.compute(basic::shiftLeft(kB32), {high, builder.constant(16)});
  return builder.compute(basic::bitOr(kB32), {low, high});
}

bool lowerConversion(Instruction& instruction) {
  return lowerFrom({{"cvt", lowerConvert}}, instruction);
}

}  // namespace sim::ptx
