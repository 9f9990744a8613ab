// TABLE[o, INDEX[o, j], i] = LIST[o, j, i]. If there are CLAIMS, from claim.wgsl, only the element
// whose claim stood is stored.
#include "indexing/places.wgsl"

fn transfer(places: Places) {
  if !places.is_valid {
    return;
  }
  if bytes_of(TABLE) == 4 || load_field(CLAIMS, places.in_table) == places.position {
    store_bits(TABLE, places.in_table, load_bits(LIST, places.in_list));
  }
}
