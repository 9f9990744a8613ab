// How much host memory the process may use. The kernel promises more than it has and kills the
// process when that is touched, so the allocator must refuse first.
#pragma once

#include "runtime/device.h"

namespace md {

// Physical memory, or a container's limit if that is lower. Reclaimable file pages count as free.
MemoryInfo systemMemory();

// The free swap space.
size_t systemSwap();

}  // namespace md
