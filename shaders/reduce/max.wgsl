// The largest term goes to OUT, and its index to INDICES. Either may be absent. NaN wins, and then
// the first of equals. A pass after the first has the SOURCE_INDICES that the one before it wrote.
#include "common/$values.wgsl"
#include "reduce/main.wgsl"

struct Partial {
  value: Value,
  // One more than the index, or 0 if there has been no term.
  ordinal: u32,
}

fn load_partial(place: u32, term: u32) -> Partial {
  let index = select(term, load_field(SOURCE_INDICES, place), is_tensor(SOURCE_INDICES));
  return Partial(load_value(SOURCE, place), index + 1);
}

fn combine(a: Partial, b: Partial) -> Partial {
  let a_key = key_of(a.value);
  let b_key = key_of(b.value);
  let b_is_better = select(below64(a_key, b_key), b.ordinal < a.ordinal, all(a_key == b_key));
  if a.ordinal == 0 || (b.ordinal != 0 && b_is_better) {
    return b;
  }
  return a;
}

fn store_partial(place: u32, best: Partial) {
  store_value(OUT, place, best.value);
  store_bits(INDICES, place, Int64(best.ordinal - 1, 0));
}
