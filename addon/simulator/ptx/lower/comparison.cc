// Comparing and selecting.
#include <cmath>

#include "simulator/ptx/lower/instruction.h"

namespace sim::ptx {
namespace {

using Operand = syntax::Operand;

struct LessOrEqual {
  template <class T>
  static int32_t apply(T a, T b) {
    return a <= b ? -1 : 0;
  }
};

struct LessOrGreater {
  template <class T>
  static int32_t apply(T a, T b) {
    return -static_cast<int32_t>((a < b) | (a > b));
  }
};

struct Unordered {
  template <class T>
  static int32_t apply(T a, T b) {
    return std::isunordered(a, b) ? -1 : 0;
  }
};

struct Classify {
  template <class T>
  static uint32_t apply(T value) {
    return 1U << classOf(std::fpclassify(value));
  }

  static constexpr int classOf(int category) {
    return (category == FP_NAN) + 2 * (category == FP_INFINITE) + 3 * (category == FP_SUBNORMAL);
  }
};

// Every comparison is one of five tests, with its operands swapped or its result inverted.
struct Comparison {
  std::string_view name;
  Operation (*test)(Type);
  bool swapped;
  bool inverted;
};

constexpr auto kLessOrEqual = byWidth<LessOrEqual, float, double>;
constexpr auto kLessOrGreater = byWidth<LessOrGreater, float, double>;
constexpr auto kUnordered = byWidth<Unordered, float, double>;

constexpr Comparison kForIntegers[] = {
    {".eq", basic::equal, false, false}, {".ne", basic::equal, false, true},
    {".lt", basic::less, false, false},  {".ge", basic::less, false, true},
    {".gt", basic::less, true, false},   {".le", basic::less, true, true},
    {".lo", basic::less, false, false},  {".hs", basic::less, false, true},
    {".hi", basic::less, true, false},   {".ls", basic::less, true, true},
};

constexpr Comparison kForFloats[] = {
    {".eq", basic::equal, false, false},   {".neu", basic::equal, false, true},
    {".ne", kLessOrGreater, false, false}, {".equ", kLessOrGreater, false, true},
    {".lt", basic::less, false, false},    {".geu", basic::less, false, true},
    {".gt", basic::less, true, false},     {".leu", basic::less, true, true},
    {".le", kLessOrEqual, false, false},   {".gtu", kLessOrEqual, false, true},
    {".ge", kLessOrEqual, true, false},    {".ltu", kLessOrEqual, true, true},
    {".nan", kUnordered, false, false},    {".num", kUnordered, false, true},
};

template <size_t Count>
const Comparison& takeFrom(Instruction& in, const Comparison (&table)[Count]) {
  for (const Comparison& comparison : table) {
    if (in.take(comparison.name)) return comparison;
  }
  in.unsupported();
}

// The two predicates of setp: the result and its opposite or, for a packed type, each half's
// result.
struct Outcome {
  Slot first;
  Slot second;
};

Outcome compare(Instruction& in, Type type, bool needsSecond) {
  Builder& builder = in.builder;
  const Comparison& how = type.isFloat() ? takeFrom(in, kForFloats) : takeFrom(in, kForIntegers);
  const bool flushes = type.isFloat() && in.take(".ftz");
  const Slot operands[] = {in.read(1, type), in.read(2, type)};

  const auto test = [&](bool upperHalf) {
    Slot values[] = {operands[how.swapped], operands[!how.swapped]};
    for (Slot& value : values) {
      if (upperHalf)
        value = builder.compute(basic::shiftRight(kB32), {value, builder.constant(16)});
      if (flushes) value = flushSubnormals(builder, value, type);
      if (type.isHalf()) value = toFloat64(builder, value, type);
    }
    const Slot result =
        builder.compute(how.test(type.isHalf() ? kF64 : type), {values[0], values[1]});
    return how.inverted ? builder.invert(result) : result;
  };
  Outcome outcome{test(false), 0};
  if (needsSecond) outcome.second = type.packed ? test(true) : builder.invert(outcome.first);

  const int logic = in.takeOneOf({".and", ".or", ".xor"});
  if (logic >= 0) {
    const Operation operations[] = {basic::bitAnd(kB32), basic::bitOr(kB32), basic::bitXor(kB32)};
    const Slot other = in.read(3, kPredicate);
    outcome.first = builder.compute(operations[logic], {outcome.first, other});
    if (needsSecond) outcome.second = builder.compute(operations[logic], {outcome.second, other});
  }
  return outcome;
}

void lowerSetPredicate(Instruction& in) {
  const Operand& target = in.operand(0);
  const bool isPair = target.kind == Operand::kPair;
  const Outcome outcome = compare(in, in.takeType(), isPair);
  if (isPair) in.write(target.items[1], kPredicate, outcome.second);
  in.write(isPair ? target.items[0] : target, kPredicate, outcome.first);
}

void lowerSet(Instruction& in) {
  Builder& builder = in.builder;
  const Type to = in.takeType();
  const Type from = in.takeType();
  if (to.isWide() || (from.packed && to.bits != 32)) in.unsupported();

  const Outcome outcome = compare(in, from, from.packed);
  Slot result = from.packed ? packHalves(builder, outcome.first, outcome.second) : outcome.first;
  if (to.isFloat()) {
    uint32_t one = 0x3f800000;
    if (to.isHalf()) one = to.kind == Type::kFloat ? 0x3c003c00 : 0x3f803f80;
    result = builder.compute(basic::bitAnd(kB32), {result, builder.constant(one)});
  }
  in.write(to, result);
}

void lowerSelect(Instruction& in) {
  const Type type = in.takeType();
  in.write(type, in.builder.compute(basic::select(type),
                                    {in.read(1, type), in.read(2, type), in.read(3, kPredicate)}));
}

void lowerTest(Instruction& in) {
  Builder& builder = in.builder;
  // For each test, the classes that fail it: bit 0 normal or zero, 1 NaN, 2 infinite, 3 subnormal.
  constexpr uint32_t kFailing[] = {0b0110, 0b1011, 0b0010, 0b1101, 0b1110, 0b0111};
  const int test =
      in.requireOneOf({".finite", ".infinite", ".number", ".notanumber", ".normal", ".subnormal"});
  const Type type = in.takeType();
  if (!type.isFloat() || type.isHalf()) in.unsupported();
  const Slot found = builder.compute(byWidth<Classify, float, double>(type), {in.read(1, type)});
  const Slot failed =
      builder.compute(basic::bitAnd(kB32), {found, builder.constant(kFailing[test])});
  in.write(kPredicate, builder.compute(basic::equal(kB32), {failed, builder.constant(0)}));
}

}  // namespace

bool lowerComparison(Instruction& instruction) {
  return lowerFrom(
      {{"setp", lowerSetPredicate}, {"set", lowerSet}, {"selp", lowerSelect}, {"testp", lowerTest}},
      instruction);
}

}  // namespace sim::ptx
