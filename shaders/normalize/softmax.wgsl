// Softmax.
#include "normalize/sum_of_exponentials.wgsl"

fn normalized(x: f32, statistics: Partial, epsilon: f32) -> f32 {
  return exponential(x - statistics[0]) / statistics[1];
}
