// A CUDA device as a back end.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "cuda/compute/launcher.h"
#include "cuda/compute_context.h"
#include "cuda/context.h"
#include "cuda/modules.h"
#include "cuda/resources.h"
#include "cuda/upload_ring.h"
#include "runtime/device.h"
#include "runtime/errors.h"

namespace md::cuda {

struct GpuOptions {
  bool cacheMemory = true;
  std::vector<std::string> blasLibraries;
  std::function<void(BlasProblem, const std::string&)> warn;
};

class Gpu final : public Accelerator, private ComputeContext {
 public:
  // Loads and initialises a driver, which can take a second. Any thread may call this.
  static Driver startDriver(const std::string& library);

  // Lists a driver's GPUs, numbered from `firstId`, without making a context on any.
  static std::vector<std::shared_ptr<Gpu>> openAll(const std::string& library,
                                                   const GpuOptions& options, DeviceId firstId);

  Gpu(const Driver& driver, int ordinal, DeviceHandle device, DeviceId id, GpuOptions options);
  ~Gpu() override;

  Allocator& allocator() override { return *allocator_; }
  MemoryInfo memoryInfo() override { return context_.memoryInfo(); }
  void launch(const Launch& launch) override;
  void synchronize() override;
  bool hasMemoryOf(Device& other) override;

  std::unique_ptr<Fence> fence(Wait wait) override;
  std::byte* reserveUpload(size_t bytes) override;
  void queueReserved(Address target, const std::byte* reserved, size_t bytes) override;
  void reportBadIndex() override;
  bool pin(void* start, size_t bytes) noexcept override;
  void unpin(void* start) noexcept override;
  void waitUntilIdle() noexcept override { context_.waitUntilIdle(); }
  void initialize() override;
  void warmUp() override;
  void cancelWarmUp() noexcept override { isWarmUpCancelled_ = true; }
  std::unique_ptr<CopyStream> makeCopyStream() override;
  size_t maxCopyStreams() const override;
  bool canAccessPeer(Accelerator& source) override;

  DeviceId id() const { return context_.id(); }
  Context& context() { return context_; }
  const Context& context() const { return context_; }
  const DeviceProperties& properties() const override { return properties_; }
  BlasStatus blasStatus();
  size_t loadKernel(const std::string& ptx, const std::string& name);
  void launchKernel(size_t kernel, const Geometry& geometry,
                    const std::vector<Parameter>& parameters);

 private:
  const Driver& driver() const override { return context_.driver(); }
  StreamHandle computeStream() const override { return context_.computeStream(); }
  FunctionHandle function(const char* ptx, const char* name) override;
  DevicePointer badIndexRecord() override;
  DevicePointer allocateScratch(size_t bytes) override;
  void freeScratch(DevicePointer address) noexcept override;
  void queueUpload(DevicePointer target, const void* source, size_t bytes) override;
  bool releaseCache() override;
  const std::vector<std::string>& blasLibraries() const override { return options_.blasLibraries; }
  void warn(BlasProblem problem, const std::string& detail) override {
    options_.warn(problem, detail);
  }

  template <typename Work>
  auto compute(Work work);
  UploadRing& uploadRing();
  bool enableAccessTo(Gpu& peer);

  const GpuOptions options_;
  const DeviceProperties properties_;

  // The context comes first, since all that follows is released through it.
  Context context_;
  std::unique_ptr<Allocator> allocator_;
  std::unordered_map<DevicePointer, Allocation> scratch_;
  Modules modules_;
  std::unique_ptr<Launcher> launcher_;

  // Pinned on first use, or by a warm-up on another thread.
  std::mutex pinnedMutex_;
  std::unique_ptr<UploadRing> uploadRing_;
  std::unique_ptr<PinnedMemory> badIndex_;
  DevicePointer badIndexAddress_ = 0;

  std::atomic<bool> isWarmUpCancelled_{false};

  std::mutex peersMutex_;
  std::unordered_map<DeviceId, bool> peers_;
};

}  // namespace md::cuda
