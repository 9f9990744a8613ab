// One step of AdamW on VALUES, with the coefficients of addon/kernels/optimizers.h.
#include "common/elements.wgsl"
#include "elementwise/exponentials.wgsl"

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let scalars = parameters.scalars;
  let position = position_of(thread);
  if position >= parameters.batch_count {
    return;
  }
  let gradient = load_float(GRADIENT, position);

  var mean = load_float(MEAN, position);
  mean += from_bits(scalars.mean_rate) * (gradient - mean);
  store_float(MEAN, position, mean);

  var variance = from_bits(scalars.beta2) * load_float(VARIANCE, position);
  variance += from_bits(scalars.variance_rate) * gradient * gradient;
  store_float(VARIANCE, position, variance);

  let deviation = square_root(variance) * from_bits(scalars.deviation_scale);
  let update = from_bits(scalars.step_size) * mean / (deviation + from_bits(scalars.epsilon));
  let decayed = load_float(VALUES, position) * from_bits(scalars.decay_factor);
  store_float(VALUES, position, decayed - update);
}
