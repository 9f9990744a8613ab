// A merge sort in which each element works out its own rank, so that every pass has a thread for
// each. Rows are cut into sorted runs of `run_length` entries, of which only the first k are kept.
#include "common/elements.wgsl"

// Three words in memory.
struct Entry {
  key: Int64,
  column: u32,
}

// No two entries are equal, which keeps the sort stable.
fn precedes(a: Entry, b: Entry) -> bool {
  return select(below64(a.key, b.key), a.column < b.column, all(a.key == b.key));
}

fn store_entry(run_start: u32, rank: u32, entry: Entry) {
  if rank < parameters.scalars.k {
    let place = 3 * (run_start + rank);
    store_field(OUT, place, entry.key.x);
    store_field(OUT, place + 1, entry.key.y);
    store_field(OUT, place + 2, entry.column);
  }
}

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let position = position_of(thread);
  if position < parameters.scalars.count {
    let column = position % parameters.scalars.columns;
    rank_element(position - column, column);
  }
}
