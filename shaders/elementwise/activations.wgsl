// The formulas of addon/kernels/scalar_math.h. WGSL's own tanh gives NaN for a large number on some
// GPUs.
#include "elementwise/exponentials.wgsl"

fn sigmoid(x: f32) -> f32 {
  return 1 / (1 + exponential(-x));
}

fn hyperbolic_tangent(x: f32) -> f32 {
  let size = abs(x);
  let far = 1 - 2 / (exponential(2 * size) + 1);

  // Near 0 that subtraction would cancel, so the Taylor series takes over.
  let square = x * x;
  let high_terms = 2.0 / 15 + square * (-17.0 / 315 + square * (62.0 / 2835));
  let near = size * (1 + square * (-1.0 / 3 + square * high_terms));
  return negate_if(has_sign(x), select(far, near, less(size, 0.3)));
}

// From Abramowitz and Stegun's formula 7.1.26 for erf.
fn normal_cdf(x: f32) -> f32 {
  let t = 1 / (1 + 0.3275911 * 0.70710678 * abs(x));
  let high_terms = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
  let series = 0.254829592 + t * (-0.284496736 + t * high_terms);
  let tail = 0.5 * t * series * exponential(-0.5 * x * x);
  return select(1 - tail, tail, has_sign(x));
}

fn gelu_derivative(x: f32) -> f32 {
  return normal_cdf(x) + x * 0.39894228 * exponential(-0.5 * x * x);
}

// GELU's tanh form is x (1 + tanh u) / 2, which is x sigmoid(2u). These give 2u from x and x^3.
const GELU_LINEAR = 2 * 0.79788456;
const GELU_CUBIC = GELU_LINEAR * 0.044715;

fn gelu_tanh_gate(x: f32) -> f32 {
  return sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x));
}

fn gelu_tanh_derivative(x: f32) -> f32 {
  let gate = gelu_tanh_gate(x);
  return gate + x * gate * (1 - gate) * (GELU_LINEAR + 3 * GELU_CUBIC * x * x);
}

fn silu_derivative(x: f32) -> f32 {
  let gate = sigmoid(x);
  return gate * (1 + x * (1 - gate));
}
