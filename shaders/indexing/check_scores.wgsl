// Reports one of the SCORES that is not finite, in the way that addon/kernels/table.h sets out.
#include "common/elements.wgsl"

@compute @workgroup_size(GROUP_SIZE)
fn main(thread: Thread) {
  let position = position_of(thread);
  if position >= parameters.batch_count {
    return;
  }
  let score = load_float(SCORES, position);
  if !is_finite(score) {
    reportBadIndex(from_bool(less(score, 0)), 0xffffffff);
  }
}
