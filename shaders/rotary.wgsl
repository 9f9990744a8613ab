// OUT = SOURCE, with each pair of elements turned by the angle whose COS and SIN are given. The
// batch is the lines of `size` elements, and a thread takes one pair.
#include "common/elements.wgsl"

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let pairs = parameters.scalars.size / 2;
  let line = position_of(thread) / pairs;
  let pair = position_of(thread) % pairs;
  if line >= parameters.batch_count {
    return;
  }
  let starts = locate(line);
  let interleaved = parameters.scalars.interleaved != 0;
  let columns = select(vec2u(pair, pair + pairs), vec2u(2 * pair, 2 * pair + 1), interleaved);

  let places = starts[SOURCE] + columns * parameters.operands[SOURCE].strides.x;
  let first = load_float(SOURCE, places[0]);
  let second = load_float(SOURCE, places[1]);
  let cosine = load_float(COS, starts[COS] + pair);
  let sine = load_float(SIN, starts[SIN] + pair);
  store_float(OUT, starts[OUT] + columns[0], first * cosine - second * sine);
  store_float(OUT, starts[OUT] + columns[1], second * cosine + first * sine);
}
