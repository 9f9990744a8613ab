// Sine and cosine of any float. WGSL's own may be off by 5e-4, and beyond ±π by anything.
#include "common/float_bits.wgsl"
#include "common/int64.wgsl"

const HALF_PI = 1.5707963267948966;

// 2/π in binary, the highest bits first. The point follows the first word.
const TWO_OVER_PI = array<u32, 8>(
  0x00000000, 0xa2f9836e, 0x4e441529, 0xfc2757d1,
  0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab,
);

// The 32 bits of that table which follow its first `skipped`.
fn table_word(skipped: u32) -> u32 {
  let pair = Int64(TWO_OVER_PI[skipped / 32 + 1], TWO_OVER_PI[skipped / 32]);
  return shift_left64(pair, skipped % 32).y;
}

// An angle of quarter_turns × π/2 + rest, with the rest within ±π/4.
struct Angle {
  quarter_turns: u32,
  rest: f32,
}

// Payne and Hanek's method: the bits of 2/π whose product with x is whole turns are left out, and
// the next 96 are multiplied exactly.
fn reduce_angle(x: f32) -> Angle {
  if x < HALF_PI / 2 {
    return Angle(0, x);
  }
  let mantissa = (bits_of(x) % LEAST_NORMAL_BITS) | LEAST_NORMAL_BITS;
  let skipped = (bits_of(x) >> 23) - 120;
  let high = Int64(table_word(skipped + 32), table_word(skipped));
  let carried = multiply_words(mantissa, table_word(skipped + 64)).y;

  // In quarter turns, with 2 bits before the point and 62 after it.
  let product = add64(multiply64(Int64(mantissa, 0), high), Int64(carried, 0));
  let fraction = shift_left64(product, 2);
  let rounds_up = is_negative64(fraction);
  let distance = negate64_if(rounds_up, fraction);
  let rest = (f32(distance.y) + f32(distance.x) * 0x1p-32) * (HALF_PI * 0x1p-32);
  return Angle((product.y >> 30) + u32(rounds_up), negate_if(rounds_up, rest));
}

// sin(x + quarter_turns × π/2), for an x that is not negative.
fn sine_after(x: f32, quarter_turns: u32) -> f32 {
  if !is_finite(x) {
    return from_bits(NAN_BITS);
  }
  let angle = reduce_angle(x);
  let square = angle.rest * angle.rest;
  let sine_terms = 1.0 / 120 + square * (-1.0 / 5040 + square * (1.0 / 362880));
  let sine = angle.rest * (1 + square * (-1.0 / 6 + square * sine_terms));
  let cosine_terms = 1.0 / 24 + square * (-1.0 / 720 + square * (1.0 / 40320));
  let cosine = 1 + square * (-0.5 + square * cosine_terms);

  let quadrant = angle.quarter_turns + quarter_turns;
  return negate_if((quadrant & 2) != 0, select(sine, cosine, (quadrant & 1) != 0));
}
