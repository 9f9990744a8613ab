// Reduces each row of SOURCE to the three floats that normalising it takes. A pass after the first
// has the PARTIALS that the one before it wrote in place of a SOURCE.
#include "normalize/$norm.wgsl"
#include "reduce/main.wgsl"

fn load_partial(place: u32, term: u32) -> Partial {
  if is_tensor(PARTIALS) {
    return statistics_at(PARTIALS, place);
  }
  return statistics_of(load_float(SOURCE, place));
}

fn store_partial(place: u32, partial: Partial) {
  store_float(OUT, 3 * place, partial[0]);
  store_float(OUT, 3 * place + 1, partial[1]);
  store_float(OUT, 3 * place + 2, partial[2]);
}
