// One step of SGD on VALUES, as in addon/kernels/optimizers.h. VELOCITY may be absent.
#include "common/elements.wgsl"

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let scalars = parameters.scalars;
  let position = position_of(thread);
  if position >= parameters.batch_count {
    return;
  }
  let value = load_float(VALUES, position);
  var update = load_float(GRADIENT, position);

  // The test keeps an infinite value from becoming NaN when there is no decay.
  let weight_decay = from_bits(scalars.weight_decay);
  if weight_decay != 0 {
    update += weight_decay * value;
  }
  if is_tensor(VELOCITY) {
    update += from_bits(scalars.momentum) * load_float(VELOCITY, position);
    store_float(VELOCITY, position, update);
  }
  store_float(VALUES, position, value - from_bits(scalars.learning_rate) * update);
}
