// Gather and scatter move elements between a LIST [outer, n, inner] and a TABLE
// [outer, size, inner], by an INDEX [outer, n]. There is a thread for each element of the list.
#include "common/elements.wgsl"

struct Places {
  position: u32,
  in_list: u32,
  in_table: u32,
  // Otherwise the index has been reported, and the place in the table must not be used.
  is_valid: bool,
}

fn find_places(position: u32) -> Places {
  let scalars = parameters.scalars;
  let at = coordinates_of(position, scalars.n, scalars.inner);
  let index = load_integer(INDEX, place_of(INDEX, vec3u(at.xy, 0)));
  let is_valid = below_unsigned64(index, Int64(scalars.size, 0));
  if !is_valid {
    reportBadIndex(index, scalars.size);
  }
  let in_table = place_of(TABLE, vec3u(at.x, index.x, at.z));
  return Places(position, place_of(LIST, at), in_table, is_valid);
}

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let position = position_of(thread);
  if position < parameters.scalars.count {
    transfer(find_places(position));
  }
}
