// A block's shared memory, which notices when two warps use a byte with no barrier between them.
// Warps run one at a time, so it only has to tell the running warp from those before it.
#pragma once

#include <cstdint>
#include <vector>

#include "simulator/region.h"

namespace sim::ptx {

class SharedMemory {
 public:
  explicit SharedMemory(uint32_t size);

  Region region() { return {0, bytes_.size(), bytes_.data(), 0}; }

  void startBlock();
  void switchWarp();
  void passBarrier();
  // Until the next barrier, for warps that order themselves with fences or by spinning.
  void allowRaces() { watching_ = false; }
  bool watching() const { return watching_; }

  // These take an aligned access of at most 16 bytes, and say whether it races.
  bool noteRead(uint64_t offset, uint32_t size) {
    const uint32_t bits = bitsOf(offset, size);
    own_[offset / kChunk] |= bits;
    return (others_[offset / kChunk] & (bits << kChunk)) != 0;
  }

  // Several warps may write the same value, as they do to raise a flag.
  bool noteWrite(uint64_t offset, uint32_t size, bool changesValue) {
    const uint32_t bits = bitsOf(offset, size);
    own_[offset / kChunk] |= bits << kChunk;
    return (others_[offset / kChunk] & (changesValue ? bits | bits << kChunk : bits)) != 0;
  }

 private:
  static constexpr uint32_t kChunk = 16;

  static uint32_t bitsOf(uint64_t offset, uint32_t size) {
    return ((1U << size) - 1) << (offset % kChunk);
  }

  std::vector<uint8_t> bytes_;
  // For each chunk, one bit for each byte that was read, and above those, that was written.
  std::vector<uint32_t> own_;
  std::vector<uint32_t> others_;
  bool watching_ = true;
};

}  // namespace sim::ptx
