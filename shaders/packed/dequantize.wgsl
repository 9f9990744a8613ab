// OUT = the values in PACKED.
#include "packed/blocks.wgsl"

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let position = position_of(thread);
  if position < parameters.batch_count {
    store_float(OUT, position, unpack(PACKED, position));
  }
}
