// The WebGPU device, as one runtime sees it. Its memory is cut from GPUBuffers, the segments, and
// an address is a segment's number above an offset. Copies and kernels share the one queue.
#pragma once

#include <memory>
#include <string>

#include "runtime/buffer_table.h"
#include "runtime/caching_allocator.h"
#include "runtime/command.h"
#include "webgpu/command_queue.h"

namespace md::webgpu {

class Gpu final : public Accelerator {
 public:
  // WebGPU does not say how much memory there is, so `totalMemory` is a limit of our own.
  Gpu(size_t totalMemory, size_t largestBuffer);

  // Gives the pipeline's number. Throws DeviceError with the compiler's message.
  uint32_t compile(const std::string& code, size_t bindingCount);
  // `dispatchWebGpu` of src/native/webgpu-types.ts describes the numbers.
  void dispatch(Numbers numbers, const BufferTable& buffers);

  Allocator& allocator() override { return allocator_; }
  MemoryInfo memoryInfo() override;
  // TypeScript chooses the shaders for a launch once it has been validated, and calls `dispatch`.
  void launch(const Launch& /*launch*/) override { queue_.throwIfLost(); }
  void synchronize() override;
  bool hasMemoryOf(Device& /*other*/) override { return false; }

  std::unique_ptr<Fence> fence(Wait wait) override;
  std::byte* reserveUpload(size_t bytes) override;
  void queueReserved(Address target, const std::byte* reserved, size_t bytes) override;
  void reportBadIndex() override { queue_.reportBadIndex(); }

  bool pin(void* /*start*/, size_t /*bytes*/) noexcept override { return false; }
  void unpin(void* /*start*/) noexcept override {}
  void waitUntilIdle() noexcept override;
  void initialize() override {}
  void warmUp() override {}
  void cancelWarmUp() noexcept override {}
  std::unique_ptr<CopyStream> makeCopyStream() override;
  size_t maxCopyStreams() const override { return 1; }
  bool canAccessPeer(Accelerator& /*source*/) override { return false; }

 private:
  CommandQueue& queue_ = CommandQueue::instance();
  const size_t totalMemory_;
  CachingAllocator allocator_;
  std::shared_ptr<std::byte[]> reserved_;
};

}  // namespace md::webgpu
