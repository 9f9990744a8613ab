// Where a kernel records an index that it refused to follow. Host and device code share this file.
#pragma once

#include <cstdint>

namespace md::cuda {

// It lies in pinned host memory that the GPU writes to directly, so a correct program pays nothing
// for the check. Atomics are not portable there, and none is needed: a thread that finds `raised`
// clear stores the three fields, and the threads of one kernel all store the same size.
struct BadIndex {
  int64_t index;
  int64_t size;
  int64_t raised;
};

}  // namespace md::cuda
