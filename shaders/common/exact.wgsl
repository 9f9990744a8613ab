// Floating point done with integers, for results that must have the CPU's bits. WGSL has no
// float64, its `fma` may round twice, and its division and square root are off by a few units.
#include "common/float_bits.wgsl"
#include "common/int64.wgsl"

// The number ±magnitude × 2^exponent. An infinity has an exponent too large for any format.
struct Exact {
  negative: bool,
  magnitude: Int64,
  exponent: i32,
}

struct Format {
  width: u32,
  mantissa_bits: u32,
  bias: i32,
}

const SINGLE = Format(32, 23, 127);
const DOUBLE = Format(64, 52, 1023);
const INFINITE_EXPONENT = 10000;

// NaN gives an infinity.
fn decode(bits: vec2u, format: Format) -> Exact {
  let sign = shift_left64(ONE, format.width - 1);
  let hidden_bit = shift_left64(ONE, format.mantissa_bits);
  let biased = i32(shift_right64(bits & ~sign, format.mantissa_bits).x);
  let mantissa = (bits & subtract64(hidden_bit, ONE)) | select(hidden_bit, ZERO, biased == 0);
  let exponent = max(biased, 1) - format.bias - i32(format.mantissa_bits);
  let infinite = biased > 2 * format.bias;
  return Exact(!is_zero64(bits & sign), mantissa, select(exponent, INFINITE_EXPONENT, infinite));
}

// Sets the lowest bit if any was lost, which is all that rounding needs to know of them.
fn shift_right_sticky(a: Int64, count: u32) -> Int64 {
  let kept = shift_right64(a, count);
  return kept | from_bool(any(shift_left64(kept, count) != a));
}

// The magnitude in units of 2^exponent.
fn in_units(x: Exact, exponent: i32) -> Int64 {
  let raised = shift_left64(x.magnitude, u32(max(x.exponent - exponent, 0)));
  return shift_right_sticky(raised, u32(max(exponent - x.exponent, 0)));
}

// The exponent of the highest bit.
fn top_of(x: Exact) -> i32 {
  let top = x.exponent + bit_length64(x.magnitude) - 1;
  return select(top, -INFINITE_EXPONENT, is_zero64(x.magnitude));
}

// Rounds to nearest, and ties to even.
fn encode(x: Exact, format: Format) -> vec2u {
  let top = max(top_of(x), 1 - format.bias);
  let quarters = in_units(x, top - i32(format.mantissa_bits) - 2);
  let odd = (quarters.x >> 2) & 1;
  let mantissa = shift_right64(add64(quarters, Int64(1 + odd, 0)), 2);

  // The mantissa's hidden bit, and a carry out of it, each add 1 to the exponent.
  let biased = shift_left64(from_i32(top + format.bias - 1), format.mantissa_bits);
  let infinity = shift_left64(from_i32(2 * format.bias + 1), format.mantissa_bits);
  let magnitude = select(add64(biased, mantissa), infinity, top > format.bias);
  return magnitude | shift_left64(from_bool(x.negative), format.width - 1);
}

// For magnitudes of up to 53 bits. The sum rounds as the true one would.
fn exact_sum(a: Exact, b: Exact) -> Exact {
  let exponent = max(top_of(a), top_of(b)) - 61;
  let first = negate64_if(a.negative, in_units(a, exponent));
  let second = negate64_if(b.negative, in_units(b, exponent));
  let sum = add64(first, second);
  return Exact(is_negative64(sum), negate64_if(is_negative64(sum), sum), exponent);
}

// The rest take finite float32 numbers, and round once.

fn to_exact(x: f32) -> Exact {
  return decode(vec2u(bits_of(x), 0), SINGLE);
}

fn rounded(x: Exact) -> f32 {
  return from_bits(encode(x, SINGLE).x);
}

fn unrounded_product(a: f32, b: f32) -> Exact {
  let x = to_exact(a);
  let y = to_exact(b);
  let magnitude = multiply_words(x.magnitude.x, y.magnitude.x);
  return Exact(x.negative != y.negative, magnitude, x.exponent + y.exponent);
}

fn rounded_product(a: f32, b: f32) -> f32 {
  return rounded(unrounded_product(a, b));
}

fn rounded_fma(a: f32, b: f32, c: f32) -> f32 {
  return rounded(exact_sum(unrounded_product(a, b), to_exact(c)));
}

// Long division by a number that is not 0, in digits that fit in a word beside a mantissa.
fn rounded_quotient(a: f32, b: f32) -> f32 {
  const DIGITS = 4;
  const DIGIT_BITS = 7;
  let x = to_exact(a);
  let y = to_exact(b);
  let divisor = in_units(y, top_of(y) - 23).x;
  var remainder = in_units(x, top_of(x) - 23).x;
  var quotient = 0u;
  for (var step = 0; step < DIGITS; step++) {
    let digit = (remainder << DIGIT_BITS) / divisor;
    quotient = (quotient << DIGIT_BITS) + digit;
    remainder = (remainder << DIGIT_BITS) - digit * divisor;
  }
  let magnitude = Int64(quotient | u32(remainder != 0), 0);
  let exponent = top_of(x) - top_of(y) - DIGITS * DIGIT_BITS;
  return rounded(Exact(x.negative != y.negative, magnitude, exponent));
}

// One bit of the root for each two of a positive number.
fn rounded_root(a: f32) -> f32 {
  const STEPS = 27;
  let x = to_exact(a);
  let half_top = top_of(x) >> 1;
  var digits = in_units(x, 2 * half_top - 30).x;
  var remainder = 0u;
  var root = 0u;
  for (var step = 0; step < STEPS; step++) {
    remainder = 4 * remainder + (digits >> 30);
    digits <<= 2;
    let trial = 4 * root + 1;
    let fits = remainder >= trial;
    remainder -= select(0, trial, fits);
    root = 2 * root + u32(fits);
  }
  return rounded(Exact(false, Int64(root | u32(remainder != 0), 0), half_top - (STEPS - 1)));
}
