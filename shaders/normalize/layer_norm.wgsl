// The statistics are the count, the mean, and the sum of squared distances from it. They combine by
// the formula of Chan, Golub and LeVeque, which loses nothing to a large mean.
#include "normalize/partial.wgsl"

fn statistics_of(x: f32) -> Partial {
  return Partial(1, x, select(from_bits(NAN_BITS), 0, is_finite(x)));
}

fn combine(a: Partial, b: Partial) -> Partial {
  if a[0] == 0 || b[0] == 0 {
    return a + b;
  }
  let count = a[0] + b[0];
  let distance = b[1] - a[1];
  let shift = distance * (b[0] / count);
  return Partial(count, a[1] + shift, a[2] + b[2] + distance * shift * a[0]);
}

fn normalized(x: f32, statistics: Partial, epsilon: f32) -> f32 {
  return (x - statistics[1]) / square_root(statistics[2] / statistics[0] + epsilon);
}
