// OUT [m, n] = A [m, k] B [k, n] + ADDEND, for floats. A workgroup of 8 by 8 threads makes a tile
// of 64 by 64 results, from slices of A and B that pass through workgroup memory. Each thread keeps
// four blocks of 4 by 4 sums in registers, and so does 64 multiplications for 4 loads.
#include "common/float.wgsl"
#include "$weights.wgsl"

const SIDE = 8u;
const TILE = 64u;
const DEPTH = 16u;

// A quad is four neighbouring rows of A, or columns of B, at one depth.
const QUADS = TILE / 4;

var<workgroup> a_slice: array<array<vec4f, QUADS>, DEPTH>;
var<workgroup> b_slice: array<array<vec4f, QUADS>, DEPTH>;

// Rows, columns and depths past the edge repeat the last, and never reach a result.
fn quad_from(first: u32, size: u32) -> vec4u {
  return min(first + vec4u(0, 1, 2, 3), vec4u(size - 1));
}

fn a_quad(start: u32, first_row: u32, depth: u32) -> vec4f {
  let strides = parameters.operands[A].strides;
  let places = start + quad_from(first_row, parameters.scalars.m) * strides.x + depth * strides.y;
  return vec4f(
    load_float(A, places[0]),
    load_float(A, places[1]),
    load_float(A, places[2]),
    load_float(A, places[3]),
  );
}

fn b_quad(start: u32, first_column: u32, depth: u32) -> vec4f {
  let columns = quad_from(first_column, parameters.scalars.n);
  return vec4f(
    b_element(start, depth, columns[0]),
    b_element(start, depth, columns[1]),
    b_element(start, depth, columns[2]),
    b_element(start, depth, columns[3]),
  );
}

// The depth and quad of a slice's item, such that neighbouring threads read neighbouring elements.
fn slot_of(item: u32, along_k: bool) -> vec2u {
  return select(vec2u(item / QUADS, item % QUADS), vec2u(item % DEPTH, item / DEPTH), along_k);
}

fn load_slices(starts: vec4u, corner: vec2u, first_depth: u32, local: u32) {
  let a_strides = parameters.operands[A].strides;
  for (var item = local; item < DEPTH * QUADS; item += GROUP_SIZE) {
    let a = slot_of(item, a_strides.y < a_strides.x);
    let b = slot_of(item, b_runs_along_k());
    let depths = min(first_depth + vec2u(a.x, b.x), vec2u(parameters.scalars.k - 1));
    a_slice[a.x][a.y] = a_quad(starts[A], corner.x + 4 * a.y, depths[0]);
    b_slice[b.x][b.y] = b_quad(starts[B], corner.y + 4 * b.y, depths[1]);
  }
}

fn add_outer_product(sums: mat4x4f, a: vec4f, b: vec4f) -> mat4x4f {
  return mat4x4f(
    fma(vec4f(a[0]), b, sums[0]),
    fma(vec4f(a[1]), b, sums[1]),
    fma(vec4f(a[2]), b, sums[2]),
    fma(vec4f(a[3]), b, sums[3]),
  );
}

fn store_blocks(starts: vec4u, first: vec2u, blocks: array<mat4x4f, 4>) {
  let scalars = parameters.scalars;
  var sums = blocks;
  for (var item = 0u; item < 64; item++) {
    let block = item / 16;
    let within = vec2u(item / 4 % 4, item % 4);
    let at = vec3u(first + vec2u(block / 2, block % 2) * (TILE / 2) + within, 0);
    if at.x < scalars.m && at.y < scalars.n {
      let addend = load_float(ADDEND, starts[ADDEND] + place_of(ADDEND, at));
      store_float(OUT, starts[OUT] + place_of(OUT, at), sums[block][within.x][within.y] + addend);
    }
  }
}

@compute @workgroup_size(GROUP_SIZE)
fn main(group: Workgroup, @builtin(local_invocation_index) local: u32) {
  let scalars = parameters.scalars;
  let number = scalars.first_group + number_of(group);
  if number >= scalars.end_group {
    return;
  }
  let tile = coordinates_of(number, divide_up(scalars.m, TILE), divide_up(scalars.n, TILE));
  let starts = locate(tile.x);
  let corner = tile.yz * TILE;

  // A thread's blocks are half a tile apart, so that neighbours read neighbouring quads.
  let quad = vec2u(local / SIDE, local % SIDE);
  let first = corner + 4 * quad;
  var top_left = mat4x4f();
  var top_right = mat4x4f();
  var bottom_left = mat4x4f();
  var bottom_right = mat4x4f();

  for (var first_depth = 0u; first_depth < scalars.k; first_depth += DEPTH) {
    load_slices(starts, corner, first_depth, local);
    workgroupBarrier();
    if first.x < scalars.m {
      for (var depth = 0u; depth < min(DEPTH, scalars.k - first_depth); depth++) {
        let top = a_slice[depth][quad.x];
        let bottom = a_slice[depth][quad.x + SIDE];
        let left = b_slice[depth][quad.y];
        let right = b_slice[depth][quad.y + SIDE];
        top_left = add_outer_product(top_left, top, left);
        top_right = add_outer_product(top_right, top, right);
        bottom_left = add_outer_product(bottom_left, bottom, left);
        bottom_right = add_outer_product(bottom_right, bottom, right);
      }
    }
    workgroupBarrier();
  }

  store_blocks(starts, first, array(top_left, top_right, bottom_left, bottom_right));
}
