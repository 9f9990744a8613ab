// For each family of kernels, the host code that chooses one and fills in its parameters. The
// result must not be empty.
#pragma once

#include "cuda/compute_context.h"
#include "cuda/kernels/matmul_parameters.h"
#include "kernels/launch.h"

namespace md::cuda {

// pointwise.cc
void queueCopy(ComputeContext& context, const Operand& out, const Operand& in);
void queueElementwise(ComputeContext& context, const Launch& launch);
void queueWhere(ComputeContext& context, const Launch& launch);
void queueIndexing(ComputeContext& context, const Launch& launch);
void queueRandom(ComputeContext& context, const Launch& launch);
void queueSgd(ComputeContext& context, const Launch& launch);
void queueAdamW(ComputeContext& context, const Launch& launch);

// reduce.cc
void queueReduction(ComputeContext& context, const Launch& launch);
void queueRows(ComputeContext& context, const Launch& launch);

// matmul.cc
MatmulParameters describeMatmul(const Launch& launch);
void queueMatmul(ComputeContext& context, const MatmulParameters& product);

}  // namespace md::cuda
