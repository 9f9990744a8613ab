#include "platform/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace md::platform {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kHugePage = 2 * kMiB;
constexpr size_t kLargestShared = 8 * kMiB;
constexpr size_t kSharedRange = 64 * kMiB;

// Unmapping holds a lock that the main thread needs whenever its heap grows.
constexpr size_t kUnmapSlice = 8 * kMiB;

size_t alignUp(size_t value, size_t alignment) {
  return (value + alignment - 1) & ~(alignment - 1);
}

// Only an aligned range gets huge pages, so this maps more than it needs and trims the ends.
char* mapAligned(size_t length) {
  void* mapped =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;

  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t lead = alignUp(address, kHugePage) - address;
  char* start = static_cast<char*>(mapped) + lead;
  PageAllocator::unmap(mapped, lead);
  PageAllocator::unmap(start + length, kHugePage - lead);
#ifdef MADV_HUGEPAGE
  madvise(start, length, MADV_HUGEPAGE);
#endif
#ifdef MADV_DONTFORK
  // Node starts a program with fork(), which would copy every page that is pinned for a GPU, and
  // fail if the system could not commit the rest twice. The child reads none of them.
  madvise(start, length, MADV_DONTFORK);
#endif
  return start;
}

}  // namespace

void* PageAllocator::map(size_t bytes) {
  const size_t length = alignUp(bytes, static_cast<size_t>(sysconf(_SC_PAGESIZE)));
  if (length > kLargestShared) return mapAligned(length);

  if (length > spareBytes_) {
    char* range = mapAligned(kSharedRange);
    if (range == nullptr) return mapAligned(length);
    unmap(spare_, spareBytes_);
    spare_ = range;
    spareBytes_ = kSharedRange;
  }
  char* block = spare_;
  spare_ += length;
  spareBytes_ -= length;
  return block;
}

void PageAllocator::unmap(void* start, size_t bytes) noexcept {
  for (size_t done = 0; done < bytes; done += kUnmapSlice) {
    munmap(static_cast<char*>(start) + done, std::min(kUnmapSlice, bytes - done));
  }
}

void PageAllocator::discard(void* start, size_t bytes) noexcept {
#ifdef __linux__
  madvise(start, bytes, MADV_DONTNEED);
#else
  // Elsewhere that advice keeps the pages. A new mapping over them does not.
  mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#endif
}

void* allocateAligned(size_t alignment, size_t bytes) {
  return std::aligned_alloc(alignment, bytes);
}

void freeAligned(void* block) noexcept {
  std::free(block);
}

}  // namespace md::platform
