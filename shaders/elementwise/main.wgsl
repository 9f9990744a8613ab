// OUT = row(A, B), for a row of addon/kernels/elementwise.h. A row with one input ignores B.
#include "common/$values.wgsl"
#include "elementwise/rows_$values.wgsl"

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let position = position_of(thread);
  if position >= parameters.batch_count {
    return;
  }
  let places = locate(position);
  let a = load_value(A, places[A]);
  let b = load_value(B, places[B]);
  store_value(OUT, places[OUT], row_$row(a, b));
}
