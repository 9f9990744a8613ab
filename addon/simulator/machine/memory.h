// Device and pinned memory. Every function here needs the driver's lock.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "simulator/machine/state.h"
#include "simulator/region.h"

namespace sim {

// Queued work keeps a reference to each allocation it uses, so that freeing one too early is
// reported and cannot crash the host.
class Allocation {
 public:
  enum class Kind { kDevice, kPinned, kRegistered, kModuleVariable };

  // Its bytes read as poison. In a dry run, device memory has none: `region.bytes` is null.
  Allocation(std::shared_ptr<Context> owner, Kind kind, uint64_t size);
  // The program's own memory, given to cuMemHostRegister.
  Allocation(std::shared_ptr<Context> owner, void* registered, uint64_t size);
  ~Allocation();
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  bool isHostMemory() const { return kind == Kind::kPinned || kind == Kind::kRegistered; }

  const std::shared_ptr<Context> context;
  const Kind kind;
  Region region;
  bool portable = false;      // Host memory that is pinned for every context.
  bool deviceMapped = false;  // Host memory that kernels may use.
  bool freed = false;
};

using Allocations = std::vector<std::shared_ptr<Allocation>>;

// Whether allocations of this kind take up the GPU's memory. Pinned memory does on an integrated
// GPU.
bool takesDeviceMemory(Allocation::Kind kind, const Context& context);

// Assigns an allocation its address range and charges it. A device range is unreadable on the host,
// has guard space on each side, and is reused as late as possible, to catch a use after free.
void mapAllocation(const std::shared_ptr<Allocation>& allocation);

// Undoes mapAllocation. It releases the lock while the backing memory is freed.
void unmapAllocations(Lock& lock, Allocations allocations);

// The allocation that holds an address, or null.
std::shared_ptr<Allocation> findAllocation(uint64_t address);

// Whether any allocation holds a byte of the range.
bool overlapsAllocation(uint64_t address, uint64_t size);

// Whether an address lies in the range that device memory is handed out from.
bool isDeviceAddress(uint64_t address);

// Whether a kernel that runs in `context` may use the allocation.
bool isAccessible(const Allocation& allocation, const Context& context);

// For an error message: where an address lies, such as "4 bytes past the end of ...".
std::string describeAddress(uint64_t address);

}  // namespace sim
