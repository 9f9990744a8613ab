#include "platform/memory.h"

#include <mach/mach.h>
#include <sys/mount.h>
#include <sys/sysctl.h>

#include <algorithm>
#include <cstdint>

namespace md::platform {
namespace {

// Zeroed if the system has no such value.
template <typename Value>
Value systemValue(const char* name) {
  Value value{};
  size_t bytes = sizeof(value);
  return sysctlbyname(name, &value, &bytes, nullptr, 0) == 0 ? value : Value{};
}

}  // namespace

SystemMemory systemMemory() {
  const auto total = static_cast<size_t>(systemValue<uint64_t>("hw.memsize"));

  // Each call of mach_host_self takes a reference that would have to be given back.
  static const host_t host = mach_host_self();
  vm_size_t pageBytes = 0;
  vm_statistics64_data_t pages{};
  mach_msg_type_number_t words = HOST_VM_INFO64_COUNT;
  auto* statistics = reinterpret_cast<host_info64_t>(&pages);
  if (host_page_size(host, &pageBytes) != KERN_SUCCESS ||
      host_statistics64(host, HOST_VM_INFO64, statistics, &words) != KERN_SUCCESS) {
    return {total, total};
  }

  // Activity Monitor's "Memory Used": what programs hold and cannot be purged, what is wired, and
  // what the compressor occupies. The rest is free or caches files.
  const size_t anonymous =
      pages.internal_page_count - std::min(pages.internal_page_count, pages.purgeable_count);
  const size_t used = (anonymous + pages.wire_count + pages.compressor_page_count) * pageBytes;
  return {total - std::min(total, used), total};
}

// macOS adds swap files as it needs them, so room on their volume counts too. That is capped at the
// size of the memory, past which a program would do little but swap.
size_t freeSwap() {
  struct statfs volume {};
  const bool isKnown = statfs("/System/Volumes/VM", &volume) == 0;
  const uint64_t onDisk = isKnown ? volume.f_bavail * volume.f_bsize : 0;
  const uint64_t inFiles = systemValue<xsw_usage>("vm.swapusage").xsu_avail;
  return inFiles + std::min(onDisk, systemValue<uint64_t>("hw.memsize"));
}

}  // namespace md::platform
