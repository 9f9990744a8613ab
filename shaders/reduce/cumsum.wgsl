// Running sums of SOURCE [outer, length, inner]. A thread takes one chunk of a line, and starts
// from the sum of those before it, which it finds in the running TOTALS [outer, chunks, inner].
#include "common/$values.wgsl"

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let scalars = parameters.scalars;
  let position = position_of(thread);
  if position >= scalars.count {
    return;
  }
  let at = coordinates_of(position, scalars.chunks, scalars.inner);
  var total = Value();
  if at.y > 0 {
    total = load_value(TOTALS, position - scalars.inner);
  }

  let first = at.y * scalars.chunk_length;
  let end = min(first + scalars.chunk_length, scalars.length);
  for (var term = first; term < end; term++) {
    let place = (at.x * scalars.length + term) * scalars.inner + at.z;
    total = plus(total, load_value(SOURCE, place));
    store_value(OUT, place, total);
  }
}
