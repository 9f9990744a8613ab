#include "cuda/direct_allocator.h"

namespace md::cuda {

std::optional<Allocation> DirectAllocator::allocate(size_t bytes, Fit /*fit*/) {
  const std::optional<Address> address = allocateSegment(bytes);
  if (!address) return std::nullopt;

  const size_t size = roundUp(bytes, kBlockGranule);
  const std::lock_guard lock(mutex_);
  stats_.addAllocated(size);
  stats_.reserved += size;
  return Allocation{*address, size, *address, nullptr};
}

void DirectAllocator::free(const Allocation& allocation) noexcept {
  detach(allocation);
  release(allocation);
}

bool DirectAllocator::detach(const Allocation& allocation) noexcept {
  const std::lock_guard lock(mutex_);
  stats_.allocated -= allocation.size;
  stats_.reserved -= allocation.size;
  return true;
}

void DirectAllocator::release(const Allocation& allocation) noexcept {
  freeSegment(allocation.address, allocation.size);
}

std::optional<Address> DirectAllocator::allocateSegment(size_t bytes) {
  return context_.use([&]() -> std::optional<Address> {
    DevicePointer address = 0;
    const Result result = context_.driver().cuMemAlloc_v2(&address, bytes);
    if (result == kErrorOutOfMemory) return std::nullopt;
    context_.driver().check("cuMemAlloc_v2", result);
    return address;
  });
}

void DirectAllocator::freeSegment(Address segment, size_t /*bytes*/) noexcept {
  // The driver does not promise to wait for the kernels that use what it frees.
  context_.waitUntilIdle();
  context_.cleanUp([&] { context_.driver().cuMemFree_v2(segment); });
}

}  // namespace md::cuda
