// Working memory for a kernel.
#pragma once

#include <cstdint>
#include <memory>

namespace md::cpu {

// Uninitialised floats, aligned to a cache line. A thread keeps its last block for the next kernel,
// unless that is large.
class Scratch {
 public:
  explicit Scratch(int64_t floats);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  float* data() const { return block_.memory.get(); }

 private:
  struct Release {
    void operator()(float* memory) const;
  };

  struct Block {
    std::unique_ptr<float, Release> memory;
    int64_t floats = 0;
  };

  static Block& spare();

  Block block_;
};

}  // namespace md::cpu
