// Allocating and freeing device memory and pinned host memory.
#include <cinttypes>
#include <cstring>

#include "simulator/driver/entry.h"
#include "simulator/machine/host.h"
#include "simulator/machine/memory.h"
#include "simulator/machine/stream.h"

using namespace sim;

namespace {

constexpr unsigned kPinnedFlags =
    CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
constexpr unsigned kRegisterFlags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;

// The first fields of CUmemAllocationProp.
struct AllocationProperties {
  unsigned type;
  unsigned handleTypes;
  unsigned locationType;
  CUdevice device;
};

void requireFreeMemory(const Context& context, Allocation::Kind kind, uint64_t size) {
  const DeviceMemory& memory = context.device->memory;
  if (takesDeviceMemory(kind, context) && !memory.fits(size)) {
    fail(CUDA_ERROR_OUT_OF_MEMORY,
         format("%" PRIu64 " bytes were asked for, and %" PRIu64 " are free", size,
                memory.available()));
  }
}

std::shared_ptr<Allocation> allocate(Lock& lock, Allocation::Kind kind, uint64_t size) {
  const auto context = currentContext();
  const bool onDevice = kind == Allocation::Kind::kDevice;
  require(size > 0, CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
  context->machine->throwIfInjected(onDevice ? kSimAllocate : kSimPin);
  requireFreeMemory(*context, kind, size);

  std::shared_ptr<Allocation> allocation;
  {
    const Unlocked unlocked(lock);
    allocation = std::make_shared<Allocation>(context, kind, size);
  }
  // Check again: other threads ran while the lock was released.
  context->throwIfLost();
  requireFreeMemory(*context, kind, size);
  mapAllocation(allocation);
  SimThreadCalls& calls = context->machine->calls();
  ++(onDevice ? calls.allocations : calls.pins);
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

  // cuMemFree synchronizes only with the owning GPU, and cuMemFreeHost with every GPU.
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
    const DeviceMemory& memory = currentContext()->device->memory;
    output(free) = memory.reportedFree();
    output(total) = memory.capacity();
  });
}

SIM_EXPORT CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* given,
                                                  CUmemAllocationGranularity_flags option) {
  return entry([&](Lock&) {
    require(given != nullptr && option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED,
            CUDA_ERROR_INVALID_VALUE, "the properties are null, or the option is unknown");
    AllocationProperties properties{};
    std::memcpy(&properties, given, sizeof properties);
    require(properties.type == CU_MEM_ALLOCATION_TYPE_PINNED &&
                properties.locationType == CU_MEM_LOCATION_TYPE_DEVICE,
            CUDA_ERROR_INVALID_VALUE, "the properties do not describe device memory");
    // The location is an index, not a handle.
    const auto machine = selectedMachine();
    require(static_cast<size_t>(properties.device) < machine->devices.size(),
            CUDA_ERROR_INVALID_DEVICE, "no device has this index");
    output(bytes) = machine->card.pageBytes;
  });
}

SIM_EXPORT CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  return entry([&](Lock& lock) {
    void*& result = output(pointer);
    require((flags & ~kPinnedFlags) == 0, CUDA_ERROR_INVALID_VALUE, "a flag is unknown");
    const auto allocation = allocate(lock, Allocation::Kind::kPinned, size);
    allocation->portable = (flags & CU_MEMHOSTALLOC_PORTABLE) != 0;
    allocation->deviceMapped = (flags & CU_MEMHOSTALLOC_DEVICEMAP) != 0;
    result = allocation->region.bytes;
  });
}

SIM_EXPORT CUresult cuMemFreeHost(void* pointer) {
  return entry([&](Lock& lock) {
    release(lock, Allocation::Kind::kPinned, reinterpret_cast<uint64_t>(pointer));
  });
}

SIM_EXPORT CUresult cuMemHostRegister_v2(void* pointer, size_t size, unsigned flags) {
  return entry([&](Lock&) {
    const auto context = currentContext();
    const auto address = reinterpret_cast<uint64_t>(pointer);
    require((flags & ~kRegisterFlags) == 0, CUDA_ERROR_NOT_SUPPORTED,
            "the simulator registers memory only as portable or mapped");
    require(size > 0 && !isDeviceAddress(address) && host::isMapped(pointer, size),
            CUDA_ERROR_INVALID_VALUE, "the range is empty, or is not all host memory");
    require(!overlapsAllocation(address, size), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
            "a part of the range is pinned already");
    context->machine->throwIfInjected(kSimPin);

    const auto allocation = std::make_shared<Allocation>(context, pointer, size);
    allocation->portable = (flags & CU_MEMHOSTREGISTER_PORTABLE) != 0;
    allocation->deviceMapped = (flags & CU_MEMHOSTREGISTER_DEVICEMAP) != 0;
    mapAllocation(allocation);
    ++context->machine->calls().pins;
  });
}

// cuda.h does not promise that this waits for queued copies, so it does not: such a copy faults.
SIM_EXPORT CUresult cuMemHostUnregister(void* pointer) {
  return entry([&](Lock& lock) {
    currentContext();
    const auto allocation = findAllocation(reinterpret_cast<uint64_t>(pointer));
    require(allocation && allocation->kind == Allocation::Kind::kRegistered &&
                allocation->region.bytes == pointer,
            CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "no registered range starts at this address");
    const bool stillMapped = host::isMapped(pointer, allocation->region.size);
    unmapAllocations(lock, {allocation});
    require(stillMapped, CUDA_ERROR_INVALID_VALUE,
            "host memory was freed while it was still registered");
  });
}

SIM_EXPORT CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* pointer,
                                                 unsigned flags) {
  return entry([&](Lock&) {
    const auto context = currentContext();
    const auto allocation = findAllocation(reinterpret_cast<uint64_t>(pointer));
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    require(allocation && allocation->isHostMemory() && isAccessible(*allocation, *context),
            CUDA_ERROR_INVALID_VALUE, "the memory was not pinned and mapped for this context");
    output(address) = reinterpret_cast<uint64_t>(pointer);
  });
}
