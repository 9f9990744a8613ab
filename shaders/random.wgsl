// Random numbers with the bits of addon/kernels/random.h, which explains the steps. Element i of a
// draw is value i % 4 of block i / 4.
#include "common/elements.wgsl"
#include "common/exact.wgsl"

fn philox(block: u32) -> vec4u {
  let scalars = parameters.scalars;
  var key = vec2u(scalars.seed_low, scalars.seed_high);
  var x = vec4u(block, 0, scalars.draw_low, scalars.draw_high);
  for (var step = 0; step < 10; step++) {
    let first = multiply_words(0xD2511F53, x[0]);
    let second = multiply_words(0xCD9E8D57, x[2]);
    x = vec4u(second.y ^ x[1] ^ key.x, second.x, first.y ^ x[3] ^ key.y, first.x);
    key += vec2u(0x9E3779B9, 0xBB67AE85);
  }
  return x;
}

// It has no more bits than the result's dtype holds, so that the cast cannot round it up to 1.
fn draw_uniform(block: vec4u, index: u32) -> f32 {
  var count = 24u;
  switch dtype_of(OUT) {
    case FLOAT16: { count = 11; }
    case BFLOAT16: { count = 8; }
    default: {}
  }
  return f32(block[index] >> (32 - count)) * power_of_two(-i32(count));
}

// lowest + terms[0] x + ... + terms[3] x^4.
fn polynomial(x: f32, lowest: f32, terms: vec4f) -> f32 {
  var sum = terms[3];
  for (var degree = 2; degree >= 0; degree--) {
    sum = rounded_fma(sum, x, terms[degree]);
  }
  return rounded_fma(sum, x, lowest);
}

// ln(x / 2^24).
fn log_of_fraction(x: f32) -> f32 {
  let exponent = i32(bits_of(x) - bits_of(0.70710678)) >> 23;
  let m = from_bits(bits_of(x) - (u32(exponent) << 23));
  let s = rounded_quotient(m - 1, rounded_fma(m, 1, 1));
  let series = polynomial(rounded_product(s, s), 2, vec4f(2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9));
  let twos = f32(exponent - 24);
  let small = rounded_fma(twos, -2.12194440e-4, rounded_product(s, series));
  return rounded_fma(twos, 0.693359375, small);
}

// The Box-Muller transform, which makes two values from each half of a block.
fn draw_normal(block: vec4u, index: u32) -> f32 {
  const SINE_TERMS = vec4f(-1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880);
  const COSINE_TERMS = vec4f(-0.5, 1.0 / 24, -1.0 / 720, 1.0 / 40320);

  let radius_bits = block[index & 2];
  let radius = rounded_root(-2 * log_of_fraction(f32((radius_bits >> 8) | 1)));

  let angle_bits = block[index | 1];
  let steps = f32((i32(angle_bits) >> 7) | 1);
  let angle = rounded_product(steps, 0.78539816 * 0x1p-24);
  let is_sine = ((angle_bits >> 1) & 1) != (index & 1);
  let terms = select(COSINE_TERMS, SINE_TERMS, is_sine);
  let series = polynomial(rounded_product(angle, angle), 1, terms);
  let wave = rounded_product(series, select(1, angle, is_sine));
  return rounded_product(negate_if((angle_bits & 1) != 0, radius), wave);
}

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let position = position_of(thread);
  if position < parameters.batch_count {
    store_float(OUT, position, draw_$distribution(philox(position / 4), position % 4));
  }
}
