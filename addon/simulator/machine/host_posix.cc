#ifndef _WIN32

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "simulator/machine/host.h"

namespace sim::host {
namespace {

constexpr uint64_t kReleaseStep = uint64_t{4} << 20;

uint8_t* map(uint64_t size, int protection) {
  void* pages = mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return pages == MAP_FAILED ? nullptr : static_cast<uint8_t*>(pages);
}

}  // namespace

uint8_t* reserveAddresses(uint64_t size) {
  return map(size, PROT_NONE);
}

uint8_t* mapPages(uint64_t size) {
  uint8_t* pages = map(size, PROT_READ | PROT_WRITE);
#ifdef MADV_HUGEPAGE
  if (pages) madvise(pages, size, MADV_HUGEPAGE);
#endif
  return pages;
}

// In steps, since one large munmap would block every other thread's mmap.
void unmapPages(uint8_t* pages, uint64_t size) {
  for (uint64_t done = 0; done < size; done += kReleaseStep) {
    munmap(pages + done, std::min(kReleaseStep, size - done));
  }
}

bool isMapped(void* pointer, uint64_t size) {
  const auto pageBytes = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  const uint64_t offset = reinterpret_cast<uint64_t>(pointer) % pageBytes;
  // With MS_ASYNC this only checks the range.
  return msync(static_cast<uint8_t*>(pointer) - offset, size + offset, MS_ASYNC) == 0;
}

std::string environmentVariable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace sim::host

#endif
