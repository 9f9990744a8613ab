// GPU memory straight from the driver: one exact allocation for each buffer, so that a checking
// driver can see an overrun. It is also where the caching allocator gets its segments.
#pragma once

#include "cuda/context.h"
#include "runtime/caching_allocator.h"

namespace md::cuda {

class DirectAllocator final : public Allocator, public SegmentSource {
 public:
  explicit DirectAllocator(Context& context) : context_(context) {}

  std::optional<Allocation> allocate(size_t bytes, Fit fit) override;
  void free(const Allocation& allocation) noexcept override;
  bool detach(const Allocation& allocation) noexcept override;
  void release(const Allocation& allocation) noexcept override;
  void emptyCache() noexcept override {}

  std::optional<Address> allocateSegment(size_t bytes) override;
  void freeSegment(Address segment, size_t bytes) noexcept override;
  size_t freeBytes() override { return context_.memoryInfo().free; }
  void throwIfLost() override { context_.throwIfLost(); }

 private:
  Context& context_;
};

}  // namespace md::cuda
