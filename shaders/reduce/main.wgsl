// One pass of a reduction, from SOURCE [outer, length, inner] to OUT [outer, chunks, inner]. Each
// result is made by `lanes` neighbouring threads, from `chunk_length` terms. The file that includes
// this one says what a `Partial` result is.

var<workgroup> partials: array<Partial, GROUP_SIZE>;

fn reduce_lane(result: u32, lane: u32) -> Partial {
  let scalars = parameters.scalars;
  let at = coordinates_of(result, scalars.chunks, scalars.inner);
  let first = at.y * scalars.chunk_length;
  let end = min(first + scalars.chunk_length, scalars.length);

  var partial = Partial();
  for (var term = first + lane; term < end; term += scalars.lanes) {
    let place = (at.x * scalars.length + term) * scalars.inner + at.z;
    partial = combine(partial, load_partial(place, term));
  }
  return partial;
}

@compute @workgroup_size(GROUP_SIZE)
fn main(group: Workgroup, @builtin(local_invocation_index) local: u32) {
  let lanes = parameters.scalars.lanes;
  let lane = local % lanes;
  let result = number_of(group) * (GROUP_SIZE / lanes) + local / lanes;
  let exists = result < parameters.scalars.count;

  var partial = Partial();
  if exists {
    partial = reduce_lane(result, lane);
  }
  for (var distance = lanes / 2; distance > 0; distance /= 2) {
    if lane >= distance && lane < 2 * distance {
      partials[local] = partial;
    }
    workgroupBarrier();
    if lane < distance {
      partial = combine(partial, partials[local + distance]);
    }
  }
  if exists && lane == 0 {
    store_partial(result, partial);
  }
}
