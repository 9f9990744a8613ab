// OUT = SOURCE, cast or else bit for bit.
#include "common/cast.wgsl"

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let position = position_of(thread);
  if position >= parameters.batch_count {
    return;
  }
  let places = locate(position);
  let bits = load_bits(SOURCE, places[SOURCE]);
  store_bits(OUT, places[OUT], convert(bits, dtype_of(SOURCE), dtype_of(OUT)));
}
