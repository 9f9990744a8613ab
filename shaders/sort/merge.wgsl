// Merges the runs of SOURCE in pairs. An entry moves on by as many as precede it in the other run.
#include "sort/entries.wgsl"

fn load_entry(place: u32) -> Entry {
  let key = Int64(read_word(SOURCE, 3 * place), read_word(SOURCE, 3 * place + 1));
  return Entry(key, read_word(SOURCE, 3 * place + 2));
}

fn count_preceding(entry: Entry, run_start: u32, kept: u32) -> u32 {
  var low = 0u;
  var high = kept;
  while low < high {
    let middle = (low + high) / 2;
    if precedes(load_entry(run_start + middle), entry) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

fn rank_element(row_start: u32, column: u32) {
  let scalars = parameters.scalars;
  let rank = column % scalars.run_length;
  if rank >= scalars.k {
    return;
  }

  // The length of a run is a power of two. The last run may be short, or have no partner.
  let first = column - rank;
  let other = first ^ scalars.run_length;
  let remaining = scalars.columns - min(other, scalars.columns);
  let kept = min(remaining, min(scalars.run_length, scalars.k));

  let entry = load_entry(row_start + column);
  let preceding = count_preceding(entry, row_start + other, kept);
  store_entry(row_start + min(first, other), rank + preceding, entry);
}
