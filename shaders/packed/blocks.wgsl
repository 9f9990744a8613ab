// The blocks of addon/kernels/quantization.h: a float16 scale, and then 32 codes of 8 or 4 bits. A
// block starts at an even byte, so only every other one starts a word.
#include "common/elements.wgsl"

const BITS: u32 = $bits;
const BLOCK_VALUES = 32u;
const SCALE_BYTES = 2u;
const CODE_BYTES = BLOCK_VALUES * BITS / 8;
const BLOCK_BYTES = SCALE_BYTES + CODE_BYTES;

// A code of 4 bits is stored with this added. Byte i has code i, and above it code i + 16.
const NIBBLE_OFFSET = 8;

// The bytes from this one to the end of its word, in the low bits.
fn bytes_from(operand: u32, byte: u32) -> u32 {
  let place = byte + parameters.operands[operand].offset;
  return read_word(operand, place / 4) >> (8 * (place % 4));
}

fn scale_of(operand: u32, block: u32) -> f32 {
  return from_bits(widen_float16(bytes_from(operand, block * BLOCK_BYTES) & 0xffff));
}

// Value `index` of the whole operand, whose rows have no gaps.
fn unpack(operand: u32, index: u32) -> f32 {
  let block = index / BLOCK_VALUES;
  let within = index % BLOCK_VALUES;
  let bytes = bytes_from(operand, block * BLOCK_BYTES + SCALE_BYTES + within % CODE_BYTES);
  let nibble = i32((bytes >> (4 * (within / CODE_BYTES))) & 15) - NIBBLE_OFFSET;
  return scale_of(operand, block) * f32(select(nibble, i32(bytes << 24) >> 24, BITS == 8));
}
