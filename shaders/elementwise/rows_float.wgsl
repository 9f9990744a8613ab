// The rows of addon/kernels/elementwise.h for floats. A comparison gives 0 or 1.
#include "common/exact.wgsl"
#include "elementwise/activations.wgsl"
#include "elementwise/exponentials.wgsl"
#include "elementwise/trigonometry.wgsl"

fn row_neg(a: f32, b: f32) -> f32 {
  return negate_if(true, a);
}

fn row_abs(a: f32, b: f32) -> f32 {
  return from_bits(magnitude_of(a));
}

fn row_sign(a: f32, b: f32) -> f32 {
  return f32(less(0, a)) - f32(less(a, 0));
}

fn row_floor(a: f32, b: f32) -> f32 {
  // A GPU may take a subnormal number for 0.
  return select(floor(a), -1, less(a, 0) && less(-1, a));
}

fn row_round(a: f32, b: f32) -> f32 {
  return round(a);
}

fn row_sqrt(a: f32, b: f32) -> f32 {
  return select(square_root(a), rounded_root(a), less(0, a) && is_finite(a));
}

fn row_rsqrt(a: f32, b: f32) -> f32 {
  return 1 / square_root(a);
}

fn row_exp(a: f32, b: f32) -> f32 {
  return exponential(a);
}

fn row_log(a: f32, b: f32) -> f32 {
  return logarithm(a);
}

fn row_sin(a: f32, b: f32) -> f32 {
  return negate_if(has_sign(a), sine_after(abs(a), 0));
}

fn row_cos(a: f32, b: f32) -> f32 {
  return sine_after(abs(a), 1);
}

fn row_tanh(a: f32, b: f32) -> f32 {
  return hyperbolic_tangent(a);
}

fn row_sigmoid(a: f32, b: f32) -> f32 {
  return sigmoid(a);
}

fn row_relu(a: f32, b: f32) -> f32 {
  return select(a, 0, less(a, 0));
}

fn row_gelu(a: f32, b: f32) -> f32 {
  return a * normal_cdf(a);
}

fn row_gelu_tanh(a: f32, b: f32) -> f32 {
  return a * gelu_tanh_gate(a);
}

fn row_silu(a: f32, b: f32) -> f32 {
  return a * sigmoid(a);
}

fn row_add(a: f32, b: f32) -> f32 {
  return a + b;
}

fn row_sub(a: f32, b: f32) -> f32 {
  return a - b;
}

fn row_mul(a: f32, b: f32) -> f32 {
  return a * b;
}

// A GPU multiplies by the reciprocal, which would make 41 / 41 less than 1, and its floor 0.
fn row_div(a: f32, b: f32) -> f32 {
  if is_finite(a) && is_finite(b) && magnitude_of(b) != 0 {
    return rounded_quotient(a, b);
  }

  // Equal magnitudes are now two zeros or two infinities.
  if is_nan(a) || is_nan(b) || magnitude_of(a) == magnitude_of(b) {
    return from_bits(NAN_BITS);
  }
  let size = select(0, INFINITY_BITS, is_finite(b));
  return negate_if(has_sign(a) != has_sign(b), from_bits(size));
}

fn row_pow(a: f32, b: f32) -> f32 {
  return power(a, b);
}

fn row_maximum(a: f32, b: f32) -> f32 {
  return select(b, a, less(b, a) || is_nan(a));
}

fn row_minimum(a: f32, b: f32) -> f32 {
  return select(b, a, less(a, b) || is_nan(a));
}

fn row_swiglu(a: f32, b: f32) -> f32 {
  return a * sigmoid(a) * b;
}

fn row_eq(a: f32, b: f32) -> f32 {
  return f32(equal(a, b));
}

fn row_ne(a: f32, b: f32) -> f32 {
  return f32(!equal(a, b));
}

fn row_lt(a: f32, b: f32) -> f32 {
  return f32(less(a, b));
}

fn row_le(a: f32, b: f32) -> f32 {
  return f32(less(a, b) || equal(a, b));
}

fn row_gt(a: f32, b: f32) -> f32 {
  return row_lt(b, a);
}

fn row_ge(a: f32, b: f32) -> f32 {
  return row_le(b, a);
}

fn row_relu_backward(a: f32, b: f32) -> f32 {
  return select(a, 0, sort_key(b) <= 0);
}

fn row_gelu_backward(a: f32, b: f32) -> f32 {
  return a * gelu_derivative(b);
}

fn row_gelu_tanh_backward(a: f32, b: f32) -> f32 {
  return a * gelu_tanh_derivative(b);
}

fn row_silu_backward(a: f32, b: f32) -> f32 {
  return a * silu_derivative(b);
}

fn row_tanh_backward(a: f32, b: f32) -> f32 {
  return a * (1 - b * b);
}

fn row_sigmoid_backward(a: f32, b: f32) -> f32 {
  return a * (1 - b) * b;
}
