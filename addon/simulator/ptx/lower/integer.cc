// Integer arithmetic. A 16-bit operand arrives extended, so 32-bit operations serve for it too.
#include <type_traits>

#include "simulator/ptx/lower/instruction.h"

namespace sim::ptx {
namespace {

struct MultiplyLow {
  template <class T>
  static T apply(T a, T b) {
    return a * b;
  }
};

struct MultiplyHigh {
  template <class T>
  static T apply(T a, T b) {
    using Product = std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>;
    return static_cast<T>((static_cast<Product>(a) * b) >> (sizeof(T) * 8));
  }
};

int64_t multiplyWideSigned(int32_t a, int32_t b) {
  return int64_t{a} * b;
}

uint64_t multiplyWideUnsigned(uint32_t a, uint32_t b) {
  return uint64_t{a} * b;
}

template <class T>
T negated(T value) {
  return static_cast<T>(0 - static_cast<std::make_unsigned_t<T>>(value));
}

// Dividing by zero gives an unspecified value, and must not stop the host.
struct Divide {
  template <class T>
  static T apply(T a, T b) {
    if (b == 0) return ~T{0};
    return std::is_signed_v<T> && b == ~T{0} ? negated(a) : a / b;
  }
};

struct Remainder {
  template <class T>
  static T apply(T a, T b) {
    if (b == 0) return ~T{0};
    return std::is_signed_v<T> && b == ~T{0} ? 0 : a % b;
  }
};

struct Absolute {
  template <class T>
  static T apply(T a) {
    return a < 0 ? negated(a) : a;
  }
};

struct CarryOfSum {
  template <class T>
  static uint32_t apply(T a, T b, T carry) {
    return a + b < a || a + b + carry < carry;
  }
};

struct BorrowOfDifference {
  template <class T>
  static uint32_t apply(T a, T b, T borrow) {
    return a < b || a - b < borrow;
  }
};

// a + b or a - b, with the carry that addc, subc and madc take in and that .cc gives out.
void combine(Instruction& in, Type type, Slot a, Slot b, bool subtracts) {
  Builder& builder = in.builder;
  const Operation step = subtracts ? basic::subtract(type) : basic::add(type);
  const bool takesCarry = in.name().back() == 'c';
  const bool givesCarry = in.take(".cc");
  Slot result = builder.compute(step, {a, b});

  if (takesCarry || givesCarry) {
    if (type.bits < 32) in.unsupported();
    const Slot flag = builder.carryFlag();
    const Slot carry = takesCarry ? builder.resize(flag, kB32, type) : builder.constant(0, type);
    result = builder.compute(step, {result, carry});
    if (givesCarry) {
      const Operation test =
          subtracts ? byWidth<BorrowOfDifference>(type) : byWidth<CarryOfSum>(type);
      builder.assign(flag, builder.compute(test, {a, b, carry}), kB32);
    }
  }
  in.write(type, result);
}

void lowerSum(Instruction& in) {
  const Type type = in.takeIntegerType();
  const Slot a = in.read(1, type);
  combine(in, type, a, in.read(2, type), in.name().front() == 's');
}

void lowerProduct(Instruction& in) {
  enum { kLow, kHigh, kWide };
  Builder& builder = in.builder;
  const int part = in.requireOneOf({".lo", ".hi", ".wide"});
  Type type = in.takeIntegerType();
  const Slot a = in.read(1, type);
  const Slot b = in.read(2, type);

  Operation multiply = hotByWidth<MultiplyLow>(type);
  if (part == kHigh && type.bits > 16) multiply = bySign<MultiplyHigh>(type);
  if (part == kWide && type.bits > 16) {
    if (type.isWide()) in.unsupported();
    multiply =
        type.isSigned() ? hotOperation<multiplyWideSigned>() : hotOperation<multiplyWideUnsigned>();
  }
  Slot product = builder.compute(multiply, {a, b});
  if (part == kHigh && type.bits == 16) {
    product = builder.compute(basic::shiftRight(type), {product, builder.constant(16)});
  }
  if (part == kWide) type.bits *= 2;

  if (in.name() == "mul") {
    in.write(type, product);
  } else {
    combine(in, type, product, in.read(3, type), false);
  }
}

void lowerProduct24(Instruction& in) {
  Builder& builder = in.builder;
  in.requireOneOf({".lo"});
  const Type type = in.takeIntegerType();
  if (type.bits != 32) in.unsupported();
  const Type narrow{type.kind, 24};
  const Slot a = builder.resize(in.read(1, type), narrow, type);
  const Slot b = builder.resize(in.read(2, type), narrow, type);
  in.write(type, builder.compute(hotByWidth<MultiplyLow>(type), {a, b}));
}

template <Operation (*Choose)(Type)>
void lowerBinary(Instruction& in) {
  const Type type = in.takeIntegerType();
  in.write(type, in.builder.compute(Choose(type), {in.read(1, type), in.read(2, type)}));
}

void lowerAbsolute(Instruction& in) {
  const Type type = in.takeIntegerType();
  in.write(type, in.builder.compute(byWidth<Absolute, int32_t, int64_t>(type), {in.read(1, type)}));
}

void lowerNegation(Instruction& in) {
  const Type type = in.takeIntegerType();
  const Slot zero = in.builder.constant(0, type);
  in.write(type, in.builder.compute(basic::subtract(type), {zero, in.read(1, type)}));
}

void lowerAbsoluteDifference(Instruction& in) {
  Builder& builder = in.builder;
  const Type type = in.takeIntegerType();
  const Slot a = in.read(1, type);
  const Slot b = in.read(2, type);
  const Slot distance =
      builder.compute(basic::subtract(type), {builder.compute(basic::maximum(type), {a, b}),
                                              builder.compute(basic::minimum(type), {a, b})});
  in.write(type, builder.compute(basic::add(type), {distance, in.read(3, type)}));
}

}  // namespace

bool lowerInteger(Instruction& instruction) {
  return lowerFrom({{"add", lowerSum},
                    {"addc", lowerSum},
                    {"sub", lowerSum},
                    {"subc", lowerSum},
                    {"mul", lowerProduct},
                    {"mad", lowerProduct},
                    {"madc", lowerProduct},
                    {"mul24", lowerProduct24},
                    {"div", lowerBinary<bySign<Divide>>},
                    {"rem", lowerBinary<bySign<Remainder>>},
                    {"min", lowerBinary<basic::minimum>},
                    {"max", lowerBinary<basic::maximum>},
                    {"abs", lowerAbsolute},
                    {"neg", lowerNegation},
                    {"sad", lowerAbsoluteDifference}},
                   instruction);
}

}  // namespace sim::ptx
