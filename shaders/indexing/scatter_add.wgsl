// TABLE[o, INDEX[o, j], i] += LIST[o, j, i], in float32. As in PyTorch, the terms for one place are
// added in no fixed order, so the last bits may vary.
#include "indexing/places.wgsl"

fn transfer(places: Places) {
  if !places.is_valid {
    return;
  }
  let term = load_float(LIST, places.in_list);

  // WGSL has no atomic sum of floats.
  loop {
    let before = read_word(TABLE, places.in_table);
    if exchange_table(places.in_table, before, bits_of(from_bits(before) + term)) {
      break;
    }
  }
}
