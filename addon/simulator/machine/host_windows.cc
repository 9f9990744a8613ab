#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "simulator/machine/host.h"

namespace sim::host {
namespace {

// The machines outlive the worker thread that happened to load the library, so it is never
// unloaded.
bool keepLoaded() {
  HMODULE library = nullptr;
  return GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                            reinterpret_cast<const wchar_t*>(&keepLoaded), &library);
}

[[maybe_unused]] const bool kIsKeptLoaded = keepLoaded();

}  // namespace

uint8_t* reserveAddresses(uint64_t size) {
  return static_cast<uint8_t*>(VirtualAlloc(nullptr, size, MEM_RESERVE, PAGE_NOACCESS));
}

uint8_t* mapPages(uint64_t size) {
  void* pages = VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  return static_cast<uint8_t*>(pages);
}

void unmapPages(uint8_t* pages, uint64_t /*size*/) {
  VirtualFree(pages, 0, MEM_RELEASE);
}

bool isMapped(void* pointer, uint64_t size) {
  const auto* next = static_cast<const uint8_t*>(pointer);
  const uint8_t* end = next + size;
  while (next < end) {
    MEMORY_BASIC_INFORMATION range;
    if (VirtualQuery(next, &range, sizeof range) == 0 || range.State != MEM_COMMIT) return false;
    next = static_cast<const uint8_t*>(range.BaseAddress) + range.RegionSize;
  }
  return true;
}

// getenv reads a copy that was made at the start, which misses what JavaScript has set since.
std::string environmentVariable(const char* name) {
  constexpr DWORD kLongestValue = 32767;
  std::string value(kLongestValue, '\0');
  value.resize(GetEnvironmentVariableA(name, value.data(), kLongestValue));
  return value;
}

}  // namespace sim::host

#endif
