// The rows of addon/kernels/elementwise.h for int32, int64 and bool. All compute as int64, and the
// store wraps an int32 round, or takes any other number than 0 for true.
#include "common/int64.wgsl"

fn row_neg(a: Int64, b: Int64) -> Int64 {
  return subtract64(ZERO, a);
}

fn row_abs(a: Int64, b: Int64) -> Int64 {
  return negate64_if(is_negative64(a), a);
}

fn row_sign(a: Int64, b: Int64) -> Int64 {
  return from_i32(i32(below64(ZERO, a)) - i32(is_negative64(a)));
}

fn row_relu(a: Int64, b: Int64) -> Int64 {
  return select(a, ZERO, is_negative64(a));
}

fn row_add(a: Int64, b: Int64) -> Int64 {
  return add64(a, b);
}

fn row_sub(a: Int64, b: Int64) -> Int64 {
  return subtract64(a, b);
}

fn row_mul(a: Int64, b: Int64) -> Int64 {
  return multiply64(a, b);
}

fn row_pow(a: Int64, b: Int64) -> Int64 {
  // A negative power is a fraction, which truncates to 0, unless the base is 1 or -1.
  if is_negative64(b) && any(row_abs(a, a) != ONE) {
    return ZERO;
  }
  var result = ONE;
  var square = a;
  for (var bits = b; !is_zero64(bits); bits = shift_right64(bits, 1)) {
    result = select(result, multiply64(result, square), (bits.x & 1) != 0);
    square = multiply64(square, square);
  }
  return result;
}

fn row_maximum(a: Int64, b: Int64) -> Int64 {
  return select(a, b, below64(a, b));
}

fn row_minimum(a: Int64, b: Int64) -> Int64 {
  return select(b, a, below64(a, b));
}

fn row_eq(a: Int64, b: Int64) -> Int64 {
  return from_bool(all(a == b));
}

fn row_ne(a: Int64, b: Int64) -> Int64 {
  return from_bool(any(a != b));
}

fn row_lt(a: Int64, b: Int64) -> Int64 {
  return from_bool(below64(a, b));
}

fn row_le(a: Int64, b: Int64) -> Int64 {
  return from_bool(!below64(b, a));
}

fn row_gt(a: Int64, b: Int64) -> Int64 {
  return row_lt(b, a);
}

fn row_ge(a: Int64, b: Int64) -> Int64 {
  return row_le(b, a);
}
