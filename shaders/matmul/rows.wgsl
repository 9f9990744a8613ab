// OUT [m, n] = A [m, k] B [k, n] + ADDEND, for few rows, where the time goes in reading B. A
// workgroup makes COLUMNS results of one row, and LANES threads share the sum for each.
#include "common/$values.wgsl"
#include "$weights.wgsl"

const LANES = 16u;
const COLUMNS = GROUP_SIZE / LANES;

var<workgroup> partials: array<array<Value, COLUMNS>, LANES>;

@compute @workgroup_size(GROUP_SIZE)
fn main(group: Workgroup, @builtin(local_invocation_index) local: u32) {
  let scalars = parameters.scalars;
  let number = scalars.first_group + number_of(group);
  if number >= scalars.end_group {
    return;
  }

  // Groups that read the same columns are neighbours, and so find them in the cache.
  let at = coordinates_of(number, divide_up(scalars.n, COLUMNS), scalars.m);
  let starts = locate(at.x);
  let row = at.z;

  // Neighbouring threads read neighbouring elements of B.
  let along_k = b_runs_along_k();
  let lane = select(local / COLUMNS, local % LANES, along_k);
  let slot = select(local % COLUMNS, local / LANES, along_k);
  let column = at.y * COLUMNS + slot;

  if column < scalars.n {
    let a_start = starts[A] + place_of(A, vec3u(row, 0, 0));
    partials[lane][slot] = lane_sum(a_start, starts[B], column, lane, LANES);
  }
  workgroupBarrier();

  if lane == 0 && column < scalars.n {
    let result = vec3u(row, column, 0);
    var total = Value();
    for (var other = 0u; other < LANES; other++) {
      total = plus(total, partials[other][slot]);
    }
    let addend = load_value(ADDEND, starts[ADDEND] + place_of(ADDEND, result));
    store_value(OUT, starts[OUT] + place_of(OUT, result), plus(total, addend));
  }
}
