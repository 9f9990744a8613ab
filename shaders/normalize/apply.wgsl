// OUT = SOURCE, normalised by the STATISTICS of its row, and then scaled and shifted by any WEIGHT
// and BIAS.
#include "normalize/$norm.wgsl"

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let scalars = parameters.scalars;
  let position = position_of(thread);
  if position >= parameters.batch_count {
    return;
  }
  let statistics = statistics_at(STATISTICS, position / scalars.columns);
  var value = normalized(load_float(SOURCE, position), statistics, from_bits(scalars.epsilon));
  if is_tensor(WEIGHT) {
    value *= load_float(WEIGHT, position % scalars.columns);
  }
  if is_tensor(BIAS) {
    value += load_float(BIAS, position % scalars.columns);
  }
  store_float(OUT, position, value);
}
