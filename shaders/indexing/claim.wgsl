// The first half of a scatter. Each element of the LIST writes its position to the TABLE, which
// stands in for the real one. Two stores of 1, 2 or 8 bytes to one place could mix their bits.
#include "indexing/places.wgsl"

fn transfer(places: Places) {
  if places.is_valid {
    store_field(TABLE, places.in_table, places.position);
  }
}
