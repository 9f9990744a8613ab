#include "cpu/scratch.h"

#include <new>
#include <utility>

namespace md::cpu {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr int64_t kLargestKept = int64_t{1} << 20;

}  // namespace

void Scratch::Release::operator()(float* memory) const {
  ::operator delete(memory, kAlignment);
}

Scratch::Block& Scratch::spare() {
  thread_local Block block;
  return block;
}

Scratch::Scratch(int64_t floats) {
  if (floats == 0) return;
  if (Block& kept = spare(); kept.floats >= floats) {
    std::swap(block_, kept);
    return;
  }
  block_.memory.reset(static_cast<float*>(::operator new(floats * sizeof(float), kAlignment)));
  block_.floats = floats;
}

Scratch::~Scratch() {
  if (block_.floats == 0 || block_.floats > kLargestKept) return;
  if (Block& kept = spare(); block_.floats > kept.floats) std::swap(block_, kept);
}

}  // namespace md::cpu
