// Casts between the bits of any two dtypes, with the results of addon/kernels/cast.h.
#include "common/elements.wgsl"
#include "common/exact.wgsl"

const DOUBLE_INFINITY = vec2u(0, 0x7ff00000);
const DOUBLE_NAN = vec2u(0, 0x7ff80000);

// Every dtype widens without loss to float32, float64, int64 or uint64.
struct Widened {
  dtype: u32,
  bits: vec2u,
}

fn widen(bits: vec2u, dtype: u32) -> Widened {
  switch dtype {
    case FLOAT32, FLOAT64, UINT64: { return Widened(dtype, bits); }
    case FLOAT16: { return Widened(FLOAT32, vec2u(widen_float16(bits.x), 0)); }
    case BFLOAT16: { return Widened(FLOAT32, vec2u(bits.x << 16, 0)); }
    case FLOAT8_E4M3FN: { return Widened(FLOAT32, vec2u(widen_e4m3(bits.x), 0)); }
    case FLOAT8_E5M2: { return Widened(FLOAT32, vec2u(widen_e5m2(bits.x), 0)); }
    case BOOL: { return Widened(INT64, from_bool(bits.x != 0)); }
    case INT8: { return Widened(INT64, from_i32(i32(bits.x << 24) >> 24)); }
    case INT16: { return Widened(INT64, from_i32(i32(bits.x << 16) >> 16)); }
    case INT32: { return Widened(INT64, from_i32(i32(bits.x))); }
    default: { return Widened(INT64, bits); }
  }
}

fn is_integer(x: Widened) -> bool {
  return x.dtype == INT64 || x.dtype == UINT64;
}

fn holds_nan(x: Widened) -> bool {
  if x.dtype == FLOAT64 {
    return below_unsigned64(DOUBLE_INFINITY, x.bits & vec2u(0xffffffff, ~SIGN_BIT));
  }
  return x.dtype == FLOAT32 && (x.bits.x & ~SIGN_BIT) > INFINITY_BITS;
}

fn value_of(x: Widened) -> Exact {
  switch x.dtype {
    case FLOAT32: { return decode(x.bits, SINGLE); }
    case FLOAT64: { return decode(x.bits, DOUBLE); }
    default: {
      let negative = x.dtype == INT64 && is_negative64(x.bits);
      return Exact(negative, negate64_if(negative, x.bits), 0);
    }
  }
}

// Truncates, and saturates to int32 or int64, whichever first holds the dtype's range. The store
// then wraps it round. Only a positive uint64 has all 64 bits.
fn float_to_integer(x: Exact, dtype: u32) -> Int64 {
  var width = 31u;
  if dtype == UINT64 && !x.negative {
    width = 64;
  } else if dtype == INT64 || dtype == UINT64 || dtype == UINT32 {
    width = 63;
  }
  if top_of(x) >= i32(width) {
    let largest = subtract64(shift_left64(ONE, width), ONE);
    return select(largest, ~largest, x.negative);
  }
  let raised = shift_left64(x.magnitude, u32(max(x.exponent, 0)));
  return negate64_if(x.negative, shift_right64(raised, u32(max(-x.exponent, 0))));
}

fn narrow_float32(bits: u32, dtype: u32) -> u32 {
  switch dtype {
    case FLOAT16: { return to_float16(bits); }
    case BFLOAT16: { return to_bfloat16(bits); }
    case FLOAT8_E4M3FN: { return to_float8(bits, 3, 7, 0x7e); }
    case FLOAT8_E5M2: { return to_float8(bits, 2, 15, 0x7c); }
    default: { return bits; }
  }
}

fn convert(bits: vec2u, source: u32, dtype: u32) -> vec2u {
  if source == dtype {
    return bits;
  }
  let x = widen(bits, source);
  switch dtype {
    case FLOAT32, FLOAT16, BFLOAT16, FLOAT8_E4M3FN, FLOAT8_E5M2: {
      var single = x.bits.x;
      if x.dtype != FLOAT32 {
        single = select(encode(value_of(x), SINGLE).x, NAN_BITS, holds_nan(x));
      }
      return vec2u(narrow_float32(single, dtype), 0);
    }
    case FLOAT64: {
      return select(encode(value_of(x), DOUBLE), DOUBLE_NAN, holds_nan(x));
    }
    case BOOL: {
      return from_bool(!is_zero64(value_of(x).magnitude));
    }
    default: {
      if is_integer(x) {
        return x.bits;
      }
      return select(float_to_integer(value_of(x), dtype), ZERO, holds_nan(x));
    }
  }
}
