// OUT = A where CONDITION holds, and B elsewhere.
#include "common/cast.wgsl"

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let position = position_of(thread);
  if position >= parameters.batch_count {
    return;
  }
  let places = locate(position);
  let holds = load_field(CONDITION, places[CONDITION]) != 0;
  let bits = select(load_bits(B, places[B]), load_bits(A, places[A]), holds);

  // A number may come in a wider dtype than the result's.
  let dtype = select(dtype_of(B), dtype_of(A), holds);
  store_bits(OUT, places[OUT], convert(bits, dtype, dtype_of(OUT)));
}
