#include "simulator/machine/memory.h"

#include <algorithm>
#include <cinttypes>
#include <cstdlib>
#include <cstring>
#include <new>

#include "simulator/machine/host.h"

namespace sim {
namespace {

constexpr uint64_t kAlignment = 256;  // All that cuMemAlloc promises.
constexpr uint64_t kGuardBytes = uint64_t{64} << 10;
constexpr uint64_t kLargestArena = uint64_t{256} << 30;
constexpr uint64_t kSmallestMapping = uint64_t{128} << 10;

// The addresses of device memory: reserved from the host, and never readable by it.
struct Arena {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t cursor = 0;

  bool holds(uint64_t address) const { return address >= start && address < end; }
};

Arena reserveArena() {
  for (uint64_t size = kLargestArena; size > kGuardBytes; size /= 2) {
    const auto start = reinterpret_cast<uint64_t>(host::reserveAddresses(size));
    if (start != 0) return {start, start + size, start};
  }
  return {};
}

Arena& executingArena() {
  static Arena instance = reserveArena();
  return instance;
}

// A dry run may hold terabytes. Its addresses lie above the process's address space, so they need
// no reservation, and below 2^53, so that a JavaScript number holds them exactly.
Arena& dryRunArena() {
  constexpr uint64_t kStart = uint64_t{1} << 50;
  static Arena instance{kStart, 2 * kStart, kStart};
  return instance;
}

uint64_t endOf(const Allocation& allocation) {
  return allocation.region.start + allocation.region.size;
}

// The lowest free address at or after `from` where `size` bytes fit, or 0.
uint64_t findFreeRange(const Arena& arena, uint64_t from, uint64_t size) {
  const auto& allocations = state().allocations;
  auto next = allocations.lower_bound(from);
  if (next != allocations.begin()) from = std::max(from, endOf(*std::prev(next)->second));

  for (;; ++next) {
    const uint64_t start = (from + kGuardBytes + kAlignment - 1) / kAlignment * kAlignment;
    const uint64_t end = start + size + kGuardBytes;
    if (end > arena.end) return 0;
    if (next == allocations.end() || end <= next->first) return start;
    from = endOf(*next->second);
  }
}

bool isMapping(const Allocation& allocation) {
  return allocation.kind == Allocation::Kind::kPinned || allocation.region.size >= kSmallestMapping;
}

}  // namespace

Allocation::Allocation(std::shared_ptr<Context> owner, Kind kind, uint64_t size)
    : context(std::move(owner)), kind(kind) {
  region.size = size;
  const bool execute = context->machine->execute;
  if (kind == Kind::kDevice && !execute) return;

  region.bytes =
      isMapping(*this) ? host::mapPages(size) : static_cast<uint8_t*>(std::calloc(size, 1));
  if (!region.bytes) throw std::bad_alloc();

  if (kind == Kind::kPinned) {
    region.start = reinterpret_cast<uint64_t>(region.bytes);
    if (execute) std::memset(region.bytes, kPoison, size);
  } else {
    region.flip = kPoison;
  }
}

Allocation::Allocation(std::shared_ptr<Context> owner, void* registered, uint64_t size)
    : context(std::move(owner)), kind(Kind::kRegistered) {
  region.start = reinterpret_cast<uint64_t>(registered);
  region.size = size;
  region.bytes = static_cast<uint8_t*>(registered);
}

Allocation::~Allocation() {
  if (kind == Kind::kRegistered || !region.bytes) return;
  if (isMapping(*this)) {
    host::unmapPages(region.bytes, region.size);
  } else {
    std::free(region.bytes);
  }
}

bool takesDeviceMemory(Allocation::Kind kind, const Context& context) {
  if (kind == Allocation::Kind::kPinned) return context.machine->card.integrated;
  return kind == Allocation::Kind::kDevice;
}

void mapAllocation(const std::shared_ptr<Allocation>& allocation) {
  Region& region = allocation->region;
  const Context& context = *allocation->context;
  Machine& machine = *context.machine;
  if (!allocation->isHostMemory()) {
    Arena& arena = machine.execute ? executingArena() : dryRunArena();
    region.start = findFreeRange(arena, arena.cursor, region.size);
    if (region.start == 0) region.start = findFreeRange(arena, arena.start, region.size);
    require(region.start != 0, CUDA_ERROR_OUT_OF_MEMORY, "the simulator has no addresses left");
    arena.cursor = endOf(*allocation);
  } else {
    require(!overlapsAllocation(region.start, region.size), CUDA_ERROR_INVALID_VALUE,
            "host memory was freed while it was still registered");
    machine.pinnedBytes += region.size;
    machine.peakPinnedBytes = std::max(machine.peakPinnedBytes, machine.pinnedBytes);
  }
  state().allocations.emplace(region.start, allocation);
  if (takesDeviceMemory(allocation->kind, context)) context.device->memory.take(region.size);
}

void unmapAllocations(Lock& lock, Allocations allocations) {
  for (const auto& allocation : allocations) {
    if (allocation->freed) continue;
    allocation->freed = true;
    state().allocations.erase(allocation->region.start);
    const Context& context = *allocation->context;
    const uint64_t size = allocation->region.size;
    if (allocation->isHostMemory()) context.machine->pinnedBytes -= size;
    if (takesDeviceMemory(allocation->kind, context)) context.device->memory.release(size);
  }
  const Unlocked unlocked(lock);
  allocations.clear();
}

std::shared_ptr<Allocation> findAllocation(uint64_t address) {
  const auto after = state().allocations.upper_bound(address);
  if (after == state().allocations.begin()) return nullptr;
  const auto& allocation = std::prev(after)->second;
  return allocation->region.holds(address, 1) ? allocation : nullptr;
}

bool overlapsAllocation(uint64_t address, uint64_t size) {
  const auto next = state().allocations.upper_bound(address);
  const bool reachesNext = next != state().allocations.end() && next->first - address < size;
  return reachesNext || findAllocation(address) != nullptr;
}

bool isDeviceAddress(uint64_t address) {
  return executingArena().holds(address) || dryRunArena().holds(address);
}

bool isAccessible(const Allocation& allocation, const Context& context) {
  if (!allocation.isHostMemory()) return context.canAccess(*allocation.context);
  return allocation.deviceMapped && (allocation.portable || allocation.context.get() == &context);
}

std::string describeAddress(uint64_t address) {
  const auto describe = [](const char* relation, uint64_t distance, const Allocation& allocation) {
    const Context& context = *allocation.context;
    return format(
        "%" PRIu64 " bytes %s the %" PRIu64 "-byte %s of GPU %td at %s", distance, relation,
        allocation.region.size, allocation.isHostMemory() ? "pinned buffer" : "allocation",
        context.device - context.machine->devices.data(), hex(allocation.region.start).c_str());
  };

  const auto& allocations = state().allocations;
  const auto after = allocations.upper_bound(address);
  if (after != allocations.begin()) {
    const Allocation& before = *std::prev(after)->second;
    if (address < endOf(before)) return describe("into", address - before.region.start, before);
    if (address - endOf(before) < kGuardBytes / 2) {
      return describe("past the end of", address - endOf(before), before);
    }
  }
  if (after != allocations.end() && after->first - address <= kGuardBytes / 2) {
    return describe("before", after->first - address, *after->second);
  }
  return isDeviceAddress(address) ? "in memory that was freed or never allocated"
                                  : "not device memory";
}

}  // namespace sim
