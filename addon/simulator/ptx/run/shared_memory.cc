#include "simulator/ptx/run/shared_memory.h"

#include <algorithm>

namespace sim::ptx {

SharedMemory::SharedMemory(uint32_t size)
    : bytes_(size), own_((size + kChunk - 1) / kChunk), others_(own_.size()) {}

void SharedMemory::startBlock() {
  std::fill(bytes_.begin(), bytes_.end(), kPoison);
  passBarrier();
}

void SharedMemory::switchWarp() {
  for (size_t chunk = 0; chunk < own_.size(); ++chunk) {
    others_[chunk] |= own_[chunk];
    own_[chunk] = 0;
  }
}

void SharedMemory::passBarrier() {
  std::fill(others_.begin(), others_.end(), 0);
  watching_ = true;
}

}  // namespace sim::ptx
