#include "runtime/caching_allocator.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace md {
namespace {

constexpr size_t kLargestSmall = 1 * kMiB;
constexpr size_t kSmallSegment = 2 * kMiB;
constexpr size_t kLargestMedium = 10 * kMiB;
constexpr size_t kMediumSegment = 20 * kMiB;

// A packed segment loses at most this fraction to rounding, which kLargestPacked always allows.
constexpr size_t kShareOfWaste = 32;
constexpr size_t kLargestPacked = 64 * kMiB;

// A segment with spare room takes at most this fraction of what the device has left.
constexpr size_t kShareOfRemainder = 8;

// The fewest pages that blocks of `size` nearly fill, or else the best that `limit` allows. With
// a segment of its own, each block of 2.25 MiB would take 4.
size_t packedSegmentSize(size_t size, size_t limit) {
  constexpr size_t kPage = CachingAllocator::kPage;
  size_t best = roundUp(size, kPage);
  for (size_t segment = best; segment <= std::min(limit, kLargestPacked); segment += kPage) {
    const size_t waste = segment % size;
    if (waste * kShareOfWaste <= segment) return segment;
    if (waste * best < best % size * segment) best = segment;
  }
  return best;
}

}  // namespace

bool CachingAllocator::BySize::operator()(const Block* a, const Block* b) const {
  return std::pair(a->size, a->address) < std::pair(b->size, b->address);
}

bool CachingAllocator::BySize::operator()(const Block* block, size_t size) const {
  return block->size < size;
}

CachingAllocator::~CachingAllocator() {
  emptyCache();
}

std::optional<Allocation> CachingAllocator::allocate(size_t bytes, Fit fit) {
  const std::lock_guard lock(mutex_);
  source_->throwIfLost();
  if (bytes > totalMemory_) return std::nullopt;
  const size_t size = roundUp(bytes, kBlockGranule);
  const bool isSmall = size <= kLargestSmall;
  Pool& pool = isSmall ? smallBlocks_ : largeBlocks_;

  Block* block = nullptr;
  if (fit == Fit::kPadded) {
    block = bestFit(pool, size);
    if (block == nullptr) block = addSegment(pool, segmentSizeFor(size, Fit::kPadded));
  }
  if (block == nullptr) {
    // Memory is short: use up the gaps in the segments that must stay, then take no more than
    // is needed.
    emptyCache();
    block = bestFit(pool, size);
    if (block == nullptr) block = bestFit(isSmall ? largeBlocks_ : smallBlocks_, size);
    if (block == nullptr) block = addSegment(pool, segmentSizeFor(size, Fit::kExact));
    if (block == nullptr) block = addSegment(pool, size);
  }
  if (block == nullptr) return std::nullopt;

  if (block->size > size) split(*block, size);
  block->entry = block->pool->extract(block);
  stats_.addAllocated(size);
  return Allocation{block->address, size, block->segment, block};
}

void CachingAllocator::free(const Allocation& allocation) noexcept {
  const std::lock_guard lock(mutex_);
  auto* block = static_cast<Block*>(allocation.block);
  stats_.allocated -= block->size;

  Pool& pool = *block->pool;
  Pool::node_type entry = std::exchange(block->entry, {});
  if (block->next != nullptr && block->next->isFree()) {
    pool.erase(block->next);
    absorbNext(*block);
  }
  if (block->previous != nullptr && block->previous->isFree()) {
    block = block->previous;
    pool.erase(block);
    absorbNext(*block);
  }
  entry.value() = block;
  pool.insert(std::move(entry));
}

bool CachingAllocator::detach(const Allocation& allocation) noexcept {
  free(allocation);
  return false;
}

void CachingAllocator::emptyCache() noexcept {
  const std::lock_guard lock(mutex_);
  for (Pool* pool : {&smallBlocks_, &largeBlocks_}) {
    for (auto position = pool->begin(); position != pool->end();) {
      Block* block = *position;
      if (block->previous != nullptr || block->next != nullptr) {
        ++position;
        continue;
      }
      position = pool->erase(position);
      source_->freeSegment(block->address, block->size);
      stats_.reserved -= block->size;
      delete block;
    }
  }
}

CachingAllocator::Block* CachingAllocator::bestFit(Pool& pool, size_t size) {
  const auto position = pool.lower_bound(size);
  return position == pool.end() ? nullptr : *position;
}

size_t CachingAllocator::segmentSizeFor(size_t size, Fit fit) const {
  size_t usual = roundUp(size, kPage);
  if (size <= kLargestMedium) usual = kMediumSegment;
  if (size <= kLargestSmall) usual = kSmallSegment;

  // On a tiny or nearly full device, the usual segment would strand much of the memory.
  const size_t share = source_->freeBytes() / kShareOfRemainder;
  if (fit == Fit::kPadded && usual <= share) return usual;
  if (isPaged_) return packedSegmentSize(size, share);
  return fit == Fit::kPadded ? size * std::max<size_t>(1, share / size) : size;
}

CachingAllocator::Block* CachingAllocator::addSegment(Pool& pool, size_t size) {
  const std::optional<Address> segment = source_->allocateSegment(size);
  if (!segment) return nullptr;
  auto* block = new Block{*segment, size, *segment, &pool};
  pool.insert(block);
  stats_.reserved += size;
  return block;
}

// Cuts a free block in two free ones, of which it stays the first.
void CachingAllocator::split(Block& block, size_t size) {
  Pool& pool = *block.pool;
  auto* rest =
      new Block{block.address + size, block.size - size, block.segment, &pool, &block, block.next};
  pool.insert(rest);
  if (block.next != nullptr) block.next->previous = rest;
  block.next = rest;

  Pool::node_type entry = pool.extract(&block);
  block.size = size;
  pool.insert(std::move(entry));
}

// Neither block may be in its pool.
void CachingAllocator::absorbNext(Block& block) {
  const std::unique_ptr<Block> next(block.next);
  block.size += next->size;
  block.next = next->next;
  if (block.next != nullptr) block.next->previous = &block;
}

}  // namespace md
