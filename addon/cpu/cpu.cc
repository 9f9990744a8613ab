// Sends a launch to its kernel.
#include "cpu/cpu.h"

#include "cpu/kernels.h"
#include "kernels/layout.h"

namespace md::cpu {

void launch(const Launch& launch) {
  if (elementCount(launch.operands[0]) == 0) return;
  switch (launch.kernel) {
    case Kernel::kCopy:
      return copy(launch);
    case Kernel::kElementwise:
      return elementwise(launch);
    case Kernel::kWhere:
      return where(launch);
    case Kernel::kSum:
    case Kernel::kMean:
    case Kernel::kMax:
    case Kernel::kArgmax:
      return reduce(launch);
    case Kernel::kSoftmax:
    case Kernel::kLogSoftmax:
    case Kernel::kLayerNorm:
      return normalize(launch);
    case Kernel::kMatmul:
      return matmul(launch);
    case Kernel::kGather:
      return gather(launch);
    case Kernel::kScatterAdd:
      return scatterAdd(launch);
    case Kernel::kUniform:
    case Kernel::kNormal:
      return fillRandom(launch);
    case Kernel::kSgd:
    case Kernel::kAdamW:
      return optimize(launch);
  }
}

}  // namespace md::cpu
