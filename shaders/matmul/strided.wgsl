// How a product reads a B with any strides. packed/weights.wgsl has the same names.

fn b_runs_along_k() -> bool {
  let strides = parameters.operands[B].strides;
  return strides.x < strides.y;
}

fn b_element(start: u32, depth: u32, column: u32) -> Value {
  return load_value(B, start + place_of(B, vec3u(depth, column, 0)));
}

// One lane's share of the sum for a row of A and a column of B.
fn lane_sum(a_start: u32, b_start: u32, column: u32, lane: u32, lanes: u32) -> Value {
  let a_stride = parameters.operands[A].strides.y;
  var total = Value();
  for (var depth = lane; depth < parameters.scalars.k; depth += lanes) {
    let a = load_value(A, a_start + depth * a_stride);
    total = plus(total, times(a, b_element(b_start, depth, column)));
  }
  return total;
}
