// How a product reads a B that is packed weights [n, k], whose rows are `row_blocks` apart.
// matmul/strided.wgsl has the same names.
#include "packed/blocks.wgsl"

fn b_runs_along_k() -> bool {
  return true;
}

fn b_element(start: u32, depth: u32, column: u32) -> f32 {
  return unpack(B, column * parameters.scalars.row_blocks * BLOCK_VALUES + depth);
}

// Four elements of A, whose rows are contiguous.
fn a_run(place: u32) -> vec4f {
  return vec4f(
    load_float(A, place),
    load_float(A, place + 1),
    load_float(A, place + 2),
    load_float(A, place + 3),
  );
}

// The sum of the products of four bytes of codes with their elements of A.
fn dot_with_codes(bytes: u32, a_place: u32) -> f32 {
  if BITS == 8 {
    let codes = vec4i(vec4u(bytes) << vec4u(24, 16, 8, 0)) >> vec4u(24);
    return dot(vec4f(codes), a_run(a_place));
  }
  let pairs = vec4u(bytes) >> vec4u(0, 8, 16, 24);
  let low = vec4i(pairs & vec4u(15)) - NIBBLE_OFFSET;
  let high = vec4i((pairs >> vec4u(4)) & vec4u(15)) - NIBBLE_OFFSET;
  return dot(vec4f(low), a_run(a_place)) + dot(vec4f(high), a_run(a_place + CODE_BYTES));
}

// A lane takes four bytes of codes at a time.
fn lane_sum(a_start: u32, b_start: u32, column: u32, lane: u32, lanes: u32) -> f32 {
  let scalars = parameters.scalars;
  let code_bytes = scalars.k / BLOCK_VALUES * CODE_BYTES;
  var total = 0.0;
  for (var byte = 4 * lane; byte < code_bytes; byte += 4 * lanes) {
    let block = column * scalars.row_blocks + byte / CODE_BYTES;
    let first = block * BLOCK_BYTES + SCALE_BYTES + byte % CODE_BYTES;
    let bytes = (bytes_from(B, first) & 0xffff) | (bytes_from(B, first + 2) << 16);
    let depth = byte / CODE_BYTES * BLOCK_VALUES + byte % CODE_BYTES;
    total += scale_of(B, block) * dot_with_codes(bytes, a_start + depth);
  }
  return total;
}
