// Floats by their bits. WGSL lets a compiler assume that there is no NaN or infinity, and a GPU
// treat subnormal numbers as 0, so neither `x != x` nor `x < y` can be relied on.

const SIGN_BIT = 0x80000000u;
const INFINITY_BITS = 0x7f800000u;
const NAN_BITS = 0x7fc00000u;
const LEAST_NORMAL_BITS = 0x800000u;

fn bits_of(x: f32) -> u32 {
  return bitcast<u32>(x);
}

// Unlike a bitcast of a constant, a call may give NaN or an infinity.
fn from_bits(bits: u32) -> f32 {
  return bitcast<f32>(bits);
}

fn magnitude_of(x: f32) -> u32 {
  return bits_of(x) & ~SIGN_BIT;
}

fn has_sign(x: f32) -> bool {
  return bits_of(x) >= SIGN_BIT;
}

fn negate_if(condition: bool, x: f32) -> f32 {
  return from_bits(bits_of(x) ^ select(0, SIGN_BIT, condition));
}

fn is_nan(x: f32) -> bool {
  return magnitude_of(x) > INFINITY_BITS;
}

fn is_finite(x: f32) -> bool {
  return magnitude_of(x) < INFINITY_BITS;
}

// An integer that sorts as the float does. Both zeros give 0, and every NaN the largest.
fn sort_key(x: f32) -> i32 {
  let magnitude = i32(magnitude_of(x));
  return select(select(magnitude, -magnitude, has_sign(x)), i32(NAN_BITS), is_nan(x));
}

fn less(a: f32, b: f32) -> bool {
  return sort_key(a) < sort_key(b) && !is_nan(b);
}

fn equal(a: f32, b: f32) -> bool {
  return sort_key(a) == sort_key(b) && !is_nan(b);
}

// For an exponent from -126 to 127.
fn power_of_two(exponent: i32) -> f32 {
  return from_bits(u32(exponent + 127) << 23);
}
