// The statistics of part of a row. Those of no elements are all 0.
#include "common/elements.wgsl"
#include "elementwise/exponentials.wgsl"

alias Partial = vec3f;

fn statistics_at(operand: u32, place: u32) -> Partial {
  return Partial(
    load_float(operand, 3 * place),
    load_float(operand, 3 * place + 1),
    load_float(operand, 3 * place + 2),
  );
}
