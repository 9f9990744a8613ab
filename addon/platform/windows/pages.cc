#include "platform/pages.h"

#include <malloc.h>

#include "platform/windows/system.h"

namespace md::platform {

// Each block is a range of its own, since part of one cannot be released. Large pages need a
// privilege that users lack.
void* PageAllocator::map(size_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void PageAllocator::unmap(void* start, size_t bytes) noexcept {
  if (bytes > 0) VirtualFree(start, 0, MEM_RELEASE);
}

// Decommitting would make a late read crash. Unlocking pages that are not locked takes them out of
// the working set, and after the reset they are dropped and not written to the page file.
void PageAllocator::discard(void* start, size_t bytes) noexcept {
  VirtualAlloc(start, bytes, MEM_RESET, PAGE_READWRITE);
  VirtualUnlock(start, bytes);
}

void* allocateAligned(size_t alignment, size_t bytes) {
  return _aligned_malloc(bytes, alignment);
}

void freeAligned(void* block) noexcept {
  _aligned_free(block);
}

}  // namespace md::platform
