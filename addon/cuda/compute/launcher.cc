// Hands each launch to its family of kernels.
#include "cuda/compute/launcher.h"

#include "cuda/compute/families.h"
#include "kernels/layout.h"

namespace md::cuda {

void Launcher::launch(const Launch& launch) {
  // A scatter into nothing still has indices to refuse.
  if (elementCount(launch.operands[0]) == 0 && launch.kernel != Kernel::kScatterAdd) return;

  switch (launch.kernel) {
    case Kernel::kCopy:
      return queueCopy(context_, launch.operands[0], launch.operands[1]);
    case Kernel::kElementwise:
      return queueElementwise(context_, launch);
    case Kernel::kWhere:
      return queueWhere(context_, launch);
    case Kernel::kSum:
    case Kernel::kMean:
    case Kernel::kMax:
    case Kernel::kArgmax:
      return queueReduction(context_, launch);
    case Kernel::kSoftmax:
    case Kernel::kLogSoftmax:
    case Kernel::kLayerNorm:
      return queueRows(context_, launch);
    case Kernel::kMatmul: {
      const MatmulParameters product = describeMatmul(launch);
      if (!blas_.multiply(product)) queueMatmul(context_, product);
      return;
    }
    case Kernel::kGather:
    case Kernel::kScatterAdd:
      return queueIndexing(context_, launch);
    case Kernel::kUniform:
    case Kernel::kNormal:
      return queueRandom(context_, launch);
    case Kernel::kSgd:
      return queueSgd(context_, launch);
    case Kernel::kAdamW:
      return queueAdamW(context_, launch);
  }
}

}  // namespace md::cuda
