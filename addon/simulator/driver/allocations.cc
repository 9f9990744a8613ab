// Allocating and freeing device memory and pinned host memory.
#include <cinttypes>

#include "simulator/driver/entry.h"
#include "simulator/machine/memory.h"
#include "simulator/machine/stream.h"

using namespace sim;

namespace {

constexpr unsigned kPinnedFlags =
    CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;

void requireRoom(const Device& device, uint64_t size) {
  if (size > device.capacity - device.used) {
    fail(CUDA_ERROR_OUT_OF_MEMORY,
         format("%" PRIu64 " bytes were asked for, and %" PRIu64 " are free", size,
                device.capacity - device.used));
  }
}

std::shared_ptr<Allocation> allocate(Lock& lock, Allocation::Kind kind, uint64_t size) {
  const auto context = currentContext();
  const bool onDevice = kind == Allocation::Kind::kDevice;
  require(size > 0, CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
  context->machine->admit(onDevice ? kSimAllocate : kSimPin);
  if (onDevice) requireRoom(*context->device, size);

  std::shared_ptr<Allocation> allocation;
  {
    const Unlocked unlocked(lock);
    allocation = std::make_shared<Allocation>(context, kind, size);
  }
  // Other threads have had their turn meanwhile.
  context->throwIfLost();
  if (onDevice) requireRoom(*context->device, size);
  mapAllocation(allocation);
  return allocation;
}

void release(Lock& lock, Allocation::Kind kind, uint64_t address) {
  currentContext();
  if (address == 0) return;
  Allocations released{findAllocation(address)};
  const Allocation* allocation = released.front().get();
  if (!allocation || allocation->region.start != address || allocation->kind != kind) {
    fail(CUDA_ERROR_INVALID_VALUE,
         "cannot free " + hex(address) + ", which is " + describeAddress(address));
  }

  // Device memory waits for its own GPU alone. Pinned memory belongs to them all.
  std::vector<std::shared_ptr<Context>> users{allocation->context};
  if (kind == Allocation::Kind::kPinned) {
    for (const auto& [handle, context] : state().contexts) {
      if (context->machine == allocation->context->machine) users.push_back(context);
    }
  }
  for (const auto& context : users) {
    runUsersOf(lock, *context, *allocation);
  }
  allocation->context->throwIfLost();
  unmapAllocations(lock, std::move(released));
}

}  // namespace

SIM_EXPORT CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t size) {
  return entry([&](Lock& lock) {
    CUdeviceptr& result = output(address);
    result = allocate(lock, Allocation::Kind::kDevice, size)->region.start;
  });
}

SIM_EXPORT CUresult cuMemFree_v2(CUdeviceptr address) {
  return entry([&](Lock& lock) { release(lock, Allocation::Kind::kDevice, address); });
}

SIM_EXPORT CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
  return entry([&](Lock&) {
    const Device& device = *currentContext()->device;
    output(free) = device.capacity - device.used;
    output(total) = device.capacity;
  });
}

SIM_EXPORT CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  return entry([&](Lock& lock) {
    void*& result = output(pointer);
    require((flags & ~kPinnedFlags) == 0, CUDA_ERROR_INVALID_VALUE, "a flag is unknown");
    const auto allocation = allocate(lock, Allocation::Kind::kPinned, size);
    allocation->pinnedFlags = flags;
    result = allocation->region.bytes;
  });
}

SIM_EXPORT CUresult cuMemFreeHost(void* pointer) {
  return entry([&](Lock& lock) {
    release(lock, Allocation::Kind::kPinned, reinterpret_cast<uint64_t>(pointer));
  });
}

SIM_EXPORT CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* pointer,
                                                 unsigned flags) {
  return entry([&](Lock&) {
    const auto context = currentContext();
    const auto allocation = findAllocation(reinterpret_cast<uint64_t>(pointer));
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    require(allocation && allocation->kind == Allocation::Kind::kPinned &&
                isVisible(*allocation, *context),
            CUDA_ERROR_INVALID_VALUE, "the memory was not pinned and mapped for this context");
    output(address) = reinterpret_cast<uint64_t>(pointer);
  });
}
