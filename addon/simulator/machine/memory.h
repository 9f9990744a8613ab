// Device and pinned memory. Every function here needs the lock.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "simulator/machine/state.h"
#include "simulator/region.h"

namespace sim {

// Queued work holds on to the allocations that it uses, so that freeing one too early is reported
// and cannot crash the host.
class Allocation {
 public:
  enum class Kind { kDevice, kPinned, kModuleVariable };

  // Its bytes read as poison.
  Allocation(std::shared_ptr<Context> owner, Kind kind, uint64_t size);
  ~Allocation();
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  const std::shared_ptr<Context> context;
  const Kind kind;
  Region region;
  unsigned pinnedFlags = 0;
  bool freed = false;
};

using Allocations = std::vector<std::shared_ptr<Allocation>>;

// Gives an allocation its addresses. Those of device memory are unreadable on the host, have a gap
// on each side, and are not used again for as long as possible.
void mapAllocation(const std::shared_ptr<Allocation>& allocation);

// Takes the addresses away. The host memory goes back to the system with the lock let go.
void unmapAllocations(Lock& lock, Allocations allocations);

// The allocation that holds an address, or null.
std::shared_ptr<Allocation> findAllocation(uint64_t address);

// Whether an address lies in the range that device memory is handed out from.
bool isDeviceAddress(uint64_t address);

// Whether a kernel that runs in `context` may use the allocation.
bool isVisible(const Allocation& allocation, const Context& context);

// For an error message: where an address lies, such as "4 bytes past the end of ...".
std::string describeAddress(uint64_t address);

}  // namespace sim
