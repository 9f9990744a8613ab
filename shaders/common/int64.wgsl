// WGSL has no 64-bit integer, so one is two words, the low one first. All arithmetic wraps round.

alias Int64 = vec2u;

const ZERO = Int64(0, 0);
const ONE = Int64(1, 0);

fn from_i32(value: i32) -> Int64 {
  return Int64(u32(value), u32(value >> 31));
}

fn from_bool(value: bool) -> Int64 {
  return Int64(u32(value), 0);
}

fn is_zero64(a: Int64) -> bool {
  return (a.x | a.y) == 0;
}

fn is_negative64(a: Int64) -> bool {
  return i32(a.y) < 0;
}

fn below_unsigned64(a: Int64, b: Int64) -> bool {
  return select(a.y < b.y, a.x < b.x, a.y == b.y);
}

fn below64(a: Int64, b: Int64) -> bool {
  return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y);
}

fn add64(a: Int64, b: Int64) -> Int64 {
  let low = a.x + b.x;
  return Int64(low, a.y + b.y + u32(low < a.x));
}

fn subtract64(a: Int64, b: Int64) -> Int64 {
  return Int64(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn negate64_if(condition: bool, a: Int64) -> Int64 {
  return select(a, subtract64(ZERO, a), condition);
}

// The whole product of two words, from those of their halves.
fn multiply_words(a: u32, b: u32) -> Int64 {
  let low = (a & 0xffff) * (b & 0xffff);
  let first_middle = (a >> 16) * (b & 0xffff) + (low >> 16);
  let second_middle = (a & 0xffff) * (b >> 16) + (first_middle & 0xffff);
  let high = (a >> 16) * (b >> 16) + (first_middle >> 16) + (second_middle >> 16);
  return Int64(a * b, high);
}

fn multiply64(a: Int64, b: Int64) -> Int64 {
  return multiply_words(a.x, b.x) + Int64(0, a.x * b.y + a.y * b.x);
}

// Both shifts take any count, though WGSL's own take theirs modulo 32.
fn shift_left64(a: Int64, count: u32) -> Int64 {
  let shifted = a << vec2u(count);
  let carried = (a.x >> 1) >> (31 - count);
  let near = Int64(shifted.x, shifted.y | carried);
  let far = Int64(0, select(0, shifted.x, count < 64));
  return select(far, near, count < 32);
}

fn shift_right64(a: Int64, count: u32) -> Int64 {
  let shifted = a >> vec2u(count);
  let carried = (a.y << 1) << (31 - count);
  let near = Int64(shifted.x | carried, shifted.y);
  let far = Int64(select(0, shifted.y, count < 64), 0);
  return select(far, near, count < 32);
}

// The number of bits up to the highest that is set.
fn bit_length64(a: Int64) -> i32 {
  let zeros = countLeadingZeros(a);
  return 64 - i32(select(zeros.y, 32 + zeros.x, a.y == 0));
}
