// LIST[o, j, i] = TABLE[o, INDEX[o, j], i].
#include "indexing/places.wgsl"

fn transfer(places: Places) {
  // A bad index is reported later, and until then kernels read zeros, not stale memory.
  var bits = vec2u();
  if places.is_valid {
    bits = load_bits(TABLE, places.in_table);
  }
  store_bits(LIST, places.in_list, bits);
}
