// Elements of any dtype, in memory that a shader sees only as 32-bit words. A dtype is a parameter,
// so that one pipeline serves many. Only float32 is known when compiling, and costs no branch.
#include "common/int64.wgsl"
#include "common/narrow_floats.wgsl"
#include "common/parameters.wgsl"

// Otherwise it is a number, or absent.
fn is_tensor(operand: u32) -> bool {
  return ((TENSOR_OPERANDS >> operand) & 1) != 0;
}

fn is_float32(operand: u32) -> bool {
  return ((FLOAT32_OPERANDS >> operand) & 1) != 0;
}

fn dtype_of(operand: u32) -> u32 {
  return select(parameters.operands[operand].dtype, FLOAT32, is_float32(operand));
}

fn bytes_of(operand: u32) -> u32 {
  return select(parameters.operands[operand].bytes, 4, is_float32(operand));
}

// Where an element of up to 4 bytes lies.
struct Field {
  word: u32,
  shift: u32,
  mask: u32,
}

fn field_of(operand: u32, place: u32) -> Field {
  if is_float32(operand) {
    return Field(place, 0, 0xffffffff);
  }
  let bytes = bytes_of(operand);
  let index = place + parameters.operands[operand].offset;
  let log2_bytes = bytes >> 1;
  let width = 8 * bytes;
  return Field(index >> (2 - log2_bytes), (index * width) % 32, 0xffffffffu >> (32 - width));
}

fn load_field(operand: u32, place: u32) -> u32 {
  let field = field_of(operand, place);
  return (read_word(operand, field.word) >> field.shift) & field.mask;
}

// `write_word` changes only the masked bits, and atomically if other threads may share the word.
fn store_field(operand: u32, place: u32, bits: u32) {
  let field = field_of(operand, place);
  write_word(operand, field.word, bits << field.shift, field.mask << field.shift);
}

// An element's bits, with zeros above them.
fn load_bits(operand: u32, place: u32) -> vec2u {
  if bytes_of(operand) == 8 {
    return vec2u(read_word(operand, 2 * place), read_word(operand, 2 * place + 1));
  }
  return vec2u(load_field(operand, place), 0);
}

fn store_bits(operand: u32, place: u32, bits: vec2u) {
  if bytes_of(operand) == 8 {
    write_word(operand, 2 * place, bits.x, 0xffffffff);
    write_word(operand, 2 * place + 1, bits.y, 0xffffffff);
  } else {
    store_field(operand, place, bits.x);
  }
}

// For float32, float16 and bfloat16.
fn load_float(operand: u32, place: u32) -> f32 {
  let bits = load_field(operand, place);
  switch dtype_of(operand) {
    case FLOAT16: { return from_bits(widen_float16(bits)); }
    case BFLOAT16: { return from_bits(bits << 16); }
    default: { return from_bits(bits); }
  }
}

// For those and bool.
fn store_float(operand: u32, place: u32, value: f32) {
  var bits = bits_of(value);
  switch dtype_of(operand) {
    case FLOAT16: { bits = to_float16(bits); }
    case BFLOAT16: { bits = to_bfloat16(bits); }
    case BOOL: { bits = u32(magnitude_of(value) != 0); }
    default: {}
  }
  store_field(operand, place, bits);
}

// Both are for int32, int64 and bool, which all compute as int64.
fn load_integer(operand: u32, place: u32) -> Int64 {
  let bits = load_bits(operand, place);
  switch dtype_of(operand) {
    case INT32: { return from_i32(i32(bits.x)); }
    case BOOL: { return from_bool(bits.x != 0); }
    default: { return bits; }
  }
}

fn store_integer(operand: u32, place: u32, value: Int64) {
  let truth = from_bool(!is_zero64(value));
  store_bits(operand, place, select(value, truth, dtype_of(operand) == BOOL));
}
