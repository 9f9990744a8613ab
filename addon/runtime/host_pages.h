// Memory straight from the kernel, on huge pages where it has them. One fault there does the work
// of 512, and faults are most of the cost of filling new memory.
#pragma once

#include <cstddef>

namespace md {

class HostPages {
 public:
  HostPages() = default;
  ~HostPages() { unmap(spare_, spareBytes_); }
  HostPages(const HostPages&) = delete;
  HostPages& operator=(const HostPages&) = delete;

  // Null if the kernel refuses.
  void* map(size_t bytes);

  // Any thread may call this.
  static void unmap(void* start, size_t bytes) noexcept;

 private:
  // Smaller blocks are cut from one range so that they share huge pages. Each is still unmapped on
  // its own, so there is nothing to keep track of but what is left.
  char* spare_ = nullptr;
  size_t spareBytes_ = 0;
};

}  // namespace md
