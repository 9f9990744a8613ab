// The 16- and 8-bit floats, to and from the bits of a float32, as in addon/kernels/cast.h. Not
// every adapter has f16, and `pack2x16float` leaves rounding and overflow to the GPU.
#include "common/float_bits.wgsl"

// float16 keeps 13 fewer bits of mantissa than float32, and its exponent's bias is 112 less.
const HALF_REBIAS = 112u << 23;

fn widen_float16(bits: u32) -> u32 {
  let magnitude = bits & 0x7fff;
  let normal = (magnitude << 13) + select(HALF_REBIAS, 2 * HALF_REBIAS, magnitude >= 0x7c00);
  let subnormal = bits_of(f32(i32(magnitude)) * 0x1p-24);
  return select(normal, subnormal, magnitude < 0x400) | ((bits & 0x8000) << 16);
}

// A NaN keeps its sign and payload, and becomes quiet.
fn widen_e5m2(bits: u32) -> u32 {
  return widen_float16((bits << 8) | select(0u, 0x200u, (bits & 0x7f) > 0x7c));
}

// Its bits are those of a float16 that is 2^8 times smaller.
fn widen_e4m3(bits: u32) -> u32 {
  let magnitude = bits & 0x7f;
  let number = bits_of(from_bits(widen_float16(magnitude << 7)) * 0x1p8);
  return select(number, 0x7ff00000, magnitude == 0x7f) | ((bits & 0x80) << 24);
}

// Drops the low `count` bits, rounding to nearest and ties to even.
fn round_off(bits: u32, count: u32) -> u32 {
  return (bits + (1u << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

// The bits of a float32's magnitude in a format with fewer of them.
fn narrow_magnitude(magnitude: u32, mantissa_bits: u32, bias: u32) -> u32 {
  let shift = 23 - mantissa_bits;
  let exponent = magnitude >> 23;
  let least_exponent = 128 - bias;
  let normal = round_off(magnitude - ((127 - bias) << 23), shift);

  let mantissa = (magnitude % LEAST_NORMAL_BITS) | LEAST_NORMAL_BITS;
  let subnormal = round_off(mantissa, min(shift + least_exponent - exponent, 25));
  return select(normal, subnormal, exponent < least_exponent);
}

fn to_bfloat16(bits: u32) -> u32 {
  return select(round_off(bits, 16), NAN_BITS >> 16, (bits & ~SIGN_BIT) > INFINITY_BITS);
}

fn to_float16(bits: u32) -> u32 {
  let magnitude = bits & ~SIGN_BIT;
  let number = min(narrow_magnitude(magnitude, 10, 15), 0x7c00) | ((bits & SIGN_BIT) >> 16);
  return select(number, 0x7e00, magnitude > INFINITY_BITS);
}

// What is too large becomes `limit`.
fn to_float8(bits: u32, mantissa_bits: u32, bias: u32, limit: u32) -> u32 {
  let magnitude = bits & ~SIGN_BIT;
  let number = min(narrow_magnitude(magnitude, mantissa_bits, bias), limit);
  return select(number, 0x7f, magnitude > INFINITY_BITS) | ((bits & SIGN_BIT) >> 24);
}
