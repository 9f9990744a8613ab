#include "platform/memory.h"

#include <algorithm>

#include "platform/windows/system.h"

namespace md::platform {
namespace {

// `ullAvailPageFile` is all that the process can still commit, in memory and the page file
// together.
MEMORYSTATUSEX memoryStatus() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof(status);
  GlobalMemoryStatusEx(&status);
  return status;
}

}  // namespace

SystemMemory systemMemory() {
  const MEMORYSTATUSEX status = memoryStatus();
  return {std::min(status.ullAvailPhys, status.ullAvailPageFile), status.ullTotalPhys};
}

size_t freeSwap() {
  const MEMORYSTATUSEX status = memoryStatus();
  return status.ullAvailPageFile - std::min(status.ullAvailPhys, status.ullAvailPageFile);
}

}  // namespace md::platform
