// Makes the first runs from the values of SOURCE. An element counts those that precede it.
#include "common/$values.wgsl"
#include "sort/entries.wgsl"

fn entry_at(row_start: u32, column: u32) -> Entry {
  let key = key_of(load_value(SOURCE, row_start + column));
  return Entry(select(key, ~key, parameters.scalars.descending != 0), column);
}

fn rank_element(row_start: u32, column: u32) {
  let scalars = parameters.scalars;
  let first = column - column % scalars.run_length;
  let end = min(first + scalars.run_length, scalars.columns);
  let entry = entry_at(row_start, column);

  var rank = 0u;
  for (var other = first; other < end; other++) {
    rank += u32(precedes(entry_at(row_start, other), entry));
  }
  store_entry(row_start + first, rank, entry);
}
