// For a shader that is written once for floats and integers. float.wgsl has the same names.
#include "common/elements.wgsl"

alias Value = Int64;

fn load_value(operand: u32, place: u32) -> Value {
  return load_integer(operand, place);
}

fn store_value(operand: u32, place: u32, value: Value) {
  store_integer(operand, place, value);
}

fn plus(a: Value, b: Value) -> Value {
  return add64(a, b);
}

fn times(a: Value, b: Value) -> Value {
  return multiply64(a, b);
}

fn key_of(value: Value) -> Int64 {
  return value;
}
