// The statistics are the count, and the sum of squares.
#include "normalize/partial.wgsl"

fn statistics_of(x: f32) -> Partial {
  return Partial(1, x * x, 0);
}

fn combine(a: Partial, b: Partial) -> Partial {
  return a + b;
}

fn normalized(x: f32, statistics: Partial, epsilon: f32) -> f32 {
  return x / square_root(statistics[1] / statistics[0] + epsilon);
}
