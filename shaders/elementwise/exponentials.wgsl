// Roots, exponentials, logarithms and powers, accurate to about 1e-6 and with C's special cases.
// WGSL's own promise less, and nothing at all outside their domains.
#include "common/float_bits.wgsl"

const LN2 = 0.6931471805599453;

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
const LN2_HIGH = 0.693359375;
const LN2_LOW = LN2 - LN2_HIGH;

// The number mantissa × 2^exponent, with a mantissa between 1/√2 and √2.
struct Split {
  mantissa: f32,
  exponent: i32,
}

// Of the magnitude of a finite number that is not 0.
fn split(x: f32) -> Split {
  // The bits of a subnormal number count units of 2^-149.
  let magnitude = magnitude_of(x);
  let subnormal = magnitude < LEAST_NORMAL_BITS;
  let bits = select(magnitude, bits_of(f32(magnitude)), subnormal);
  let exponent = i32(bits - bits_of(0.70710678)) >> 23;
  return Split(from_bits(bits - (u32(exponent) << 23)), exponent - select(0, 149, subnormal));
}

fn square_root(x: f32) -> f32 {
  let parts = split(x);
  let odd = (parts.exponent & 1) != 0;
  let root = sqrt(parts.mantissa * select(1.0, 2.0, odd)) * power_of_two(parts.exponent >> 1);
  let unsigned_root = select(x, root, is_finite(x) && magnitude_of(x) != 0);
  return select(unsigned_root, from_bits(NAN_BITS), less(x, 0));
}

// e^r × 2^exponent, for |r| up to about ln 2 / 2.
fn scaled_exponential(r: f32, exponent: i32) -> f32 {
  let high_terms = 1.0 / 24 + r * (1.0 / 120 + r * (1.0 / 720 + r * (1.0 / 5040)));
  let series = 1 + r * (1 + r * (0.5 + r * (1.0 / 6 + r * high_terms)));

  // In two steps, since 2^exponent itself may not be a normal float when the result is. The first
  // is on the bits, so that a compiler cannot merge them.
  let first = exponent >> 1;
  let partly = from_bits(bits_of(series) + (u32(first) << 23));
  return partly * power_of_two(exponent - first);
}

fn exponential(x: f32) -> f32 {
  let bounded = clamp(x, -110, 89);
  let twos = round(bounded * (1 / LN2));
  let r = fma(twos, -LN2_LOW, fma(twos, -LN2_HIGH, bounded));
  return select(scaled_exponential(r, i32(twos)), x, is_nan(x));
}

// atanh s - s. The logarithm of m is 2 atanh((m - 1) / (m + 1)).
fn atanh_tail(s: f32) -> f32 {
  let square = s * s;
  let high_terms = 1.0 / 7 + square * (1.0 / 9 + square * (1.0 / 11));
  return s * square * (1.0 / 3 + square * (1.0 / 5 + square * high_terms));
}

fn logarithm(x: f32) -> f32 {
  let parts = split(x);
  let s = (parts.mantissa - 1) / (parts.mantissa + 1);
  let twos = f32(parts.exponent);
  let finite = fma(twos, LN2_HIGH, fma(twos, LN2_LOW, 2 * (s + atanh_tail(s))));
  let of_positive = select(x, finite, is_finite(x));
  let of_others = from_bits(select(NAN_BITS, SIGN_BIT | INFINITY_BITS, magnitude_of(x) == 0));
  return select(of_others, of_positive, less(0, x));
}

// The highest 12 bits. The product of two such numbers is exact.
fn head_of(x: f32) -> f32 {
  return from_bits(bits_of(x) & 0xfffff000);
}

// log2 |x| as a head and a tail, with about 30 good bits in all. A power multiplies its error by up
// to 128.
fn long_log2(x: f32) -> vec2f {
  const FACTOR = 2 / LN2;
  const FACTOR_HEAD = 2.884765625;

  let parts = split(x);
  let m = parts.mantissa;
  let s = (m - 1) / (m + 1);
  let s_head = head_of(s);
  let divisor_head = head_of(m + 1);
  let divisor_tail = m - (divisor_head - 1);
  let s_tail = fma(-s_head, divisor_tail, fma(-s_head, divisor_head, m - 1)) / (m + 1);

  let large = s_head * FACTOR_HEAD;
  let small = s_head * (FACTOR - FACTOR_HEAD) + FACTOR * (s_tail + atanh_tail(s));
  let twos = f32(parts.exponent);
  let head = head_of(twos + large + small);
  return vec2f(head, fma(s_head, FACTOR_HEAD, twos - head) + small);
}

// |x|^y, for any x and y but NaN, and y not 0.
fn unsigned_power(x: f32, y: f32) -> f32 {
  let size = from_bits(magnitude_of(x));
  if equal(size, 1) {
    return 1;
  }
  let extreme = from_bits(select(0, INFINITY_BITS, less(1, size) != has_sign(y)));
  if !is_finite(x) || !is_finite(y) || magnitude_of(x) == 0 {
    return extreme;
  }
  let log = long_log2(x);
  let large = head_of(y) * log.x;
  let small = (y - head_of(y)) * log.x + y * log.y;
  if !less(abs(large), 200) {
    return extreme;
  }
  let twos = round(large + small);
  return scaled_exponential((fma(head_of(y), log.x, -twos) + small) * LN2, i32(twos));
}

// Repeated products, so that a result such as 3^4 is exact.
fn small_power(x: f32, exponent: u32) -> f32 {
  var result = 1.0;
  var square = x;
  for (var bits = exponent; bits != 0; bits >>= 1) {
    result = select(result, result * square, (bits & 1) != 0);
    square *= square;
  }
  return result;
}

fn power(x: f32, y: f32) -> f32 {
  if equal(x, 1) || equal(y, 0) {
    return 1;
  }
  let whole = equal(trunc(y), y);
  if is_nan(x) || is_nan(y) || (less(x, 0) && is_finite(x) && !whole) {
    return from_bits(NAN_BITS);
  }
  if whole && less(0, y) && less(y, 13) {
    return small_power(x, u32(y));
  }
  let odd = whole && !equal(trunc(y * 0.5), y * 0.5);
  return negate_if(odd && has_sign(x), unsigned_power(x, y));
}
