// OUT[i] = START + i, in float64 and then cast.
#include "common/cast.wgsl"

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let position = position_of(thread);
  if position >= parameters.batch_count {
    return;
  }
  let start = Widened(FLOAT64, load_bits(START, 0));
  let sum = exact_sum(value_of(start), Exact(false, Int64(position, 0), 0));
  let bits = select(encode(sum, DOUBLE), start.bits, holds_nan(start));
  store_bits(OUT, position, convert(bits, FLOAT64, dtype_of(OUT)));
}
