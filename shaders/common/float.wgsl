// For a shader that is written once for floats and integers. integer.wgsl has the same names.
#include "common/elements.wgsl"

alias Value = f32;

fn load_value(operand: u32, place: u32) -> Value {
  return load_float(operand, place);
}

fn store_value(operand: u32, place: u32, value: Value) {
  store_float(operand, place, value);
}

fn plus(a: Value, b: Value) -> Value {
  return a + b;
}

fn times(a: Value, b: Value) -> Value {
  return a * b;
}

// NaN is the largest.
fn key_of(value: Value) -> Int64 {
  return from_i32(sort_key(value));
}
