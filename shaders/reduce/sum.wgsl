// Sums.
#include "common/$values.wgsl"
#include "reduce/main.wgsl"

alias Partial = Value;

fn load_partial(place: u32, term: u32) -> Partial {
  return load_value(SOURCE, place);
}

fn combine(a: Partial, b: Partial) -> Partial {
  return plus(a, b);
}

fn store_partial(place: u32, total: Partial) {
  store_value(OUT, place, total);
}
