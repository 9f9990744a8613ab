// GPU memory cut from large segments, after PyTorch's scheme: the driver's own allocator is slow,
// and freeing through it stalls the GPU.
//
// A freed block is reused at once. That is safe because all kernels share one stream, every copy
// waits for the kernels launched before it, and the runtime frees nothing that a copy still uses.
#pragma once

#include <cstddef>
#include <memory>
#include <set>
#include <utility>

#include "runtime/device.h"

namespace md {

// On a GPU, sizes are counted in multiples of this, with or without a cache.
constexpr size_t kBlockGranule = 512;

// The driver's own allocator.
class SegmentSource {
 public:
  virtual ~SegmentSource() = default;

  // Gives nothing if there is no room.
  virtual std::optional<Address> allocateSegment(size_t bytes) = 0;
  // Safe on any thread, and while kernels that were already launched still use the memory.
  virtual void freeSegment(Address segment, size_t bytes) noexcept = 0;
  virtual size_t freeBytes() = 0;
  virtual void throwIfLost() = 0;
};

class CachingAllocator final : public Allocator {
 public:
  static constexpr size_t kPage = 2 * kMiB;

  // If the driver rounds allocations up to pages, `isPaged` has segments sized in those.
  CachingAllocator(std::unique_ptr<SegmentSource> source, size_t totalMemory, bool isPaged)
      : source_(std::move(source)), totalMemory_(totalMemory), isPaged_(isPaged) {}
  ~CachingAllocator() override;  // Every block must have been freed.
  CachingAllocator(const CachingAllocator&) = delete;
  CachingAllocator& operator=(const CachingAllocator&) = delete;

  std::optional<Allocation> allocate(size_t bytes, Fit fit) override;
  void free(const Allocation& allocation) noexcept override;
  bool detach(const Allocation& allocation) noexcept override;
  void release(const Allocation& /*allocation*/) noexcept override {}
  void emptyCache() noexcept override;

 private:
  struct Block;

  // Orders free blocks so that the first that is large enough is the best fit.
  struct BySize {
    using is_transparent = void;
    bool operator()(const Block* a, const Block* b) const;
    bool operator()(const Block* block, size_t size) const;
  };
  using Pool = std::set<Block*, BySize>;

  // The blocks of a segment form a list, in the order of their addresses, that owns them.
  struct Block {
    Address address;
    size_t size;
    Address segment;
    Pool* pool;
    Block* previous = nullptr;
    Block* next = nullptr;
    Pool::node_type entry{};  // Held here while in use, so that freeing allocates nothing.

    bool isFree() const { return entry.empty(); }
  };

  static Block* bestFit(Pool& pool, size_t size);
  size_t segmentSizeFor(size_t size, Fit fit) const;
  Block* addSegment(Pool& pool, size_t size);
  static void split(Block& block, size_t size);
  static void absorbNext(Block& block);

  const std::unique_ptr<SegmentSource> source_;
  const size_t totalMemory_;
  const bool isPaged_;

  // Kept apart, so that a small long-lived tensor does not pin a large segment.
  Pool smallBlocks_;
  Pool largeBlocks_;
};

}  // namespace md
