#include "cuda/copy_lane.h"

#include "cuda/gpu.h"

namespace md::cuda {

CopyLane::CopyLane(Context& context)
    : context_(context),
      driver_(context.driver()),
      stream_(context),
      marks_{Event(context), Event(context)} {}

std::byte* CopyLane::staging(int slot) {
  std::optional<PinnedMemory>& memory = staging_[slot];
  const PinnedMemory& pinned =
      memory ? *memory : memory.emplace(context_, kSlotBytes, kHostAllocPortable);
  return static_cast<std::byte*>(pinned.data());
}

void CopyLane::waitFor(const Fence& fence) {
  EventHandle event = static_cast<const ComputeFence&>(fence).handle();
  context_.use([&] { MD_CUDA_CALL(driver_, cuStreamWaitEvent, stream_.handle(), event, 0); });
}

void CopyLane::upload(Address target, const std::byte* staged, size_t bytes) {
  context_.use([&] {
    MD_CUDA_CALL(driver_, cuMemcpyHtoDAsync_v2, target, staged, bytes, stream_.handle());
  });
}

void CopyLane::download(std::byte* staged, Address source, size_t bytes) {
  context_.use([&] {
    MD_CUDA_CALL(driver_, cuMemcpyDtoHAsync_v2, staged, source, bytes, stream_.handle());
  });
}

void CopyLane::copy(Address target, Accelerator& device, Address source, size_t bytes) {
  const Context& sourceContext = static_cast<Gpu&>(device).context();
  context_.use([&] {
    if (&sourceContext == &context_) {
      MD_CUDA_CALL(driver_, cuMemcpyDtoDAsync_v2, target, source, bytes, stream_.handle());
    } else {
      MD_CUDA_CALL(driver_, cuMemcpyPeerAsync, target, context_.handle(), source,
                   sourceContext.handle(), bytes, stream_.handle());
    }
  });
}

void CopyLane::drain() noexcept {
  context_.cleanUp([this] { driver_.cuStreamSynchronize(stream_.handle()); });
}

}  // namespace md::cuda
