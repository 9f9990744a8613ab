// The statistics are the largest element, and the sum of e^(element - largest).
#include "normalize/partial.wgsl"

// Minus infinity adds nothing, and so counts as no element.
fn statistics_of(x: f32) -> Partial {
  return select(Partial(x, exponential_of_zero(x), 0), Partial(), !is_finite(x) && less(x, 0));
}

// e^(x - x), which a compiler would take for 1.
fn exponential_of_zero(x: f32) -> f32 {
  return select(from_bits(NAN_BITS), 1, is_finite(x));
}

fn combine(a: Partial, b: Partial) -> Partial {
  if equal(a[1], 0) || equal(b[1], 0) {
    return select(a, b, equal(a[1], 0));
  }
  let larger = select(a, b, less(a[0], b[0]));
  let smaller = select(b, a, less(a[0], b[0]));
  return Partial(larger[0], larger[1] + smaller[1] * exponential(smaller[0] - larger[0]), 0);
}
