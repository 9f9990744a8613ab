// What every shader is told, and how a thread finds its place. In src/runtime/webgpu/kernels,
// pass.ts writes these words, and source.ts declares `Scalars`, `GROUP_SIZE`, `read_word`,
// `write_word`, and a constant for each dtype and each operand, such as `OUT`.

struct Operand {
  // In elements, of the dimensions that follow the batch's.
  strides: vec3u,
  // Of the first element within its word.
  offset: u32,
  // The bits of an operand that is a number.
  number: vec2u,
  dtype: u32,
  bytes: u32,
}

// The batch is the leading dimensions that the first four operands share. For an elementwise
// kernel that is all of them.
struct Parameters {
  batch_count: u32,
  batch_rank: u32,
  @align(16) @size(32) scalars: Scalars,
  operands: array<Operand, 6>,
  // Innermost dimension first.
  batch_shape: array<vec4u, 2>,
  batch_strides: array<vec4u, 8>,
}

// Workgroups fill a grid row by row, since one dimension may hold only 65,535. The last row may
// have some to spare.
struct Workgroup {
  @builtin(workgroup_id) id: vec3u,
  @builtin(num_workgroups) grid: vec3u,
}

// A shader with barriers takes a `Workgroup` instead. To the compiler, no member of this struct is
// the same in all threads, and so a barrier may not depend on one.
struct Thread {
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) grid: vec3u,
  @builtin(local_invocation_index) local: u32,
}

fn number_of(group: Workgroup) -> u32 {
  return group.id.y * group.grid.x + group.id.x;
}

fn position_of(thread: Thread) -> u32 {
  return number_of(Workgroup(thread.group, thread.grid)) * GROUP_SIZE + thread.local;
}

fn divide_up(count: u32, divisor: u32) -> u32 {
  return (count + divisor - 1) / divisor;
}

// Where each of the first four operands has this member of the batch.
fn locate(position: u32) -> vec4u {
  let outermost = parameters.batch_rank - 1;
  var places = vec4u();
  var rest = position;
  for (var dim = 0u; dim < outermost; dim++) {
    let size = parameters.batch_shape[dim / 4][dim % 4];
    let quotient = rest / size;
    places += (rest - quotient * size) * parameters.batch_strides[dim];
    rest = quotient;
  }
  return places + rest * parameters.batch_strides[outermost];
}

// A row-major position in a shape whose last two sizes are these.
fn coordinates_of(position: u32, middle: u32, inner: u32) -> vec3u {
  let line = position / inner;
  return vec3u(line / middle, line % middle, position % inner);
}

fn place_of(operand: u32, coordinates: vec3u) -> u32 {
  return dot(coordinates, parameters.operands[operand].strides);
}
