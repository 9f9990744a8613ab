// The logarithm of softmax.
#include "normalize/sum_of_exponentials.wgsl"

fn normalized(x: f32, statistics: Partial, epsilon: f32) -> f32 {
  return (x - statistics[0]) - logarithm(statistics[1]);
}
