// One fused step for a parameter and its state.
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/pointwise_parameters.h"
#include "cuda/kernels/threads.cuh"

namespace md::cuda {

// update(position, parameter, gradient) gives the new parameter.
template <typename Step, typename Update>
__device__ void updateEach(const OptimizerParameters<Step>& p, Update update) {
  forEachPosition(p.count, [&](uint64_t i) {
    const float parameter = load<float>(p.parameter, p.dtype, i);
    const float gradient = load<float>(p.gradient, p.dtype, i);
    store(p.parameter, p.dtype, i, update(i, parameter, gradient));
  });
}

MD_KERNEL(kBlockThreads) sgd(const OptimizerParameters<SgdStep> p) {
  updateEach(p, [&](uint64_t i, float parameter, float gradient) {
    if (p.state[0] == nullptr) return p.step.apply(parameter, gradient);
    return p.step.apply(parameter, gradient, p.state[0][i]);
  });
}

MD_KERNEL(kBlockThreads) adamW(const OptimizerParameters<AdamWStep> p) {
  updateEach(p, [&](uint64_t i, float parameter, float gradient) {
    // In registers: the compiler cannot know that the two arrays are distinct.
    float mean = p.state[0][i];
    float variance = p.state[1][i];
    const float updated = p.step.apply(parameter, gradient, mean, variance);
    p.state[0][i] = mean;
    p.state[1][i] = variance;
    return updated;
  });
}

}  // namespace md::cuda
