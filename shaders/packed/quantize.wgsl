// OUT = SOURCE, packed, with the bytes that `quantizeBlock` of addon/kernels/quantization.h gives.
// A thread packs one block.
#include "common/exact.wgsl"
#include "packed/blocks.wgsl"

// The first of the values with the largest magnitude, or the first NaN.
fn extreme_of(first: u32) -> f32 {
  var extreme = load_float(SOURCE, first);
  for (var index = 1u; index < BLOCK_VALUES; index++) {
    let value = load_float(SOURCE, first + index);
    let is_larger = magnitude_of(value) > magnitude_of(extreme) && !is_nan(extreme);
    extreme = select(extreme, value, is_larger);
  }
  return extreme;
}

fn scale_for(extreme: f32) -> f32 {
  let dividend = negate_if(BITS == 4 || has_sign(extreme), extreme);
  let divisor = select(f32(NIBBLE_OFFSET), 127, BITS == 8);
  return select(dividend, rounded_quotient(dividend, divisor), is_finite(extreme));
}

fn inverse_of(scale: f32) -> f32 {
  let is_ordinary = is_finite(scale) && magnitude_of(scale) != 0;
  return select(select(0, scale, is_nan(scale)), rounded_quotient(1, scale), is_ordinary);
}

fn code_for(place: u32, inverse: f32) -> u32 {
  let value = load_float(SOURCE, place);
  if !is_finite(value) || !is_finite(inverse) {
    return 0;
  }
  let scaled = rounded_product(value, inverse);
  if BITS == 8 {
    // Doubling is exact, so this rounds halves away from zero without a sum that could round.
    return u32(i32(2 * scaled) - i32(scaled));
  }
  return u32(clamp(i32(rounded_fma(scaled, 1, NIBBLE_OFFSET + 0.5)), 0, 15));
}

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let block = position_of(thread);
  if block >= parameters.batch_count {
    return;
  }
  let first = block * BLOCK_VALUES;
  let extreme = extreme_of(first);
  let scale = scale_for(extreme);

  let nan_sign = select(0u, 0x8000u, BITS == 4 && is_nan(extreme) && has_sign(extreme));
  let stored_scale = to_float16(bits_of(scale)) | nan_sign;
  store_field(OUT, block * BLOCK_BYTES, stored_scale);
  store_field(OUT, block * BLOCK_BYTES + 1, stored_scale >> 8);

  let inverse = inverse_of(scale);
  for (var index = 0u; index < CODE_BYTES; index++) {
    var byte = code_for(first + index, inverse);
    if BITS == 4 {
      byte |= code_for(first + index + CODE_BYTES, inverse) << 4;
    }
    store_field(OUT, block * BLOCK_BYTES + SCALE_BYTES + index, byte);
  }
}
