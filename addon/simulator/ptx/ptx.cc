#include "simulator/ptx/ptx.h"

#include "simulator/error.h"

namespace sim::ptx {

std::shared_ptr<const Program> compile(std::string_view, const AllocateVariable&) {
  fail(CUDA_ERROR_INVALID_PTX, "this build of the simulator has no interpreter");
}

const Kernel* findKernel(const Program&, std::string_view) {
  return nullptr;
}

void run(const Program&, const Kernel&, const Launch&, GlobalMemory&) {}

}  // namespace sim::ptx
