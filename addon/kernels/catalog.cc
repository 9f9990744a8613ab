// The kernels by name.
#include "kernels/catalog.h"

#include "kernels/elementwise.h"

namespace md {

const std::vector<CatalogEntry>& catalog() {
#define MD_ENTRY(Name, name, ...) {name, Kernel::kElementwise, kFunction##Name},
  // Never destroyed: a worker thread may still be reading it when the process exits.
  static const auto* const entries =
      new std::vector<CatalogEntry>{{"copy", Kernel::kCopy, 0},
                                    {"where", Kernel::kWhere, 0},
                                    {"sum", Kernel::kSum, 0},
                                    {"mean", Kernel::kMean, 0},
                                    {"max", Kernel::kMax, 0},
                                    {"argmax", Kernel::kArgmax, 0},
                                    {"softmax", Kernel::kSoftmax, 0},
                                    {"logSoftmax", Kernel::kLogSoftmax, 0},
                                    {"layerNorm", Kernel::kLayerNorm, 0},
                                    {"matmul", Kernel::kMatmul, 0},
                                    {"gather", Kernel::kGather, 0},
                                    {"scatterAdd", Kernel::kScatterAdd, 0},
                                    {"uniform", Kernel::kUniform, 0},
                                    {"normal", Kernel::kNormal, 0},
                                    {"sgd", Kernel::kSgd, 0},
                                    {"adamW", Kernel::kAdamW, 0},
                                    MD_ELEMENTWISE(MD_ENTRY)};
#undef MD_ENTRY
  return *entries;
}

}  // namespace md
