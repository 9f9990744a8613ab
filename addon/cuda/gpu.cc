#include "cuda/gpu.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "cuda/bad_index.h"
#include "cuda/compute/ptx.h"
#include "cuda/copy_stream.h"
#include "cuda/direct_allocator.h"
#include "kernels/catalog.h"

namespace md::cuda {
namespace {

DeviceProperties queryProperties(const Driver& driver, DeviceHandle device) {
  const auto attribute = [&](int which) {
    int value = 0;
    MD_CUDA_CALL(driver, cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  MD_CUDA_CALL(driver, cuDeviceGetName, name.data(), name.size() - 1, device);

  DeviceProperties properties;
  properties.name = name.data();
  properties.major = attribute(kAttributeComputeCapabilityMajor);
  properties.minor = attribute(kAttributeComputeCapabilityMinor);
  properties.multiProcessorCount = attribute(kAttributeMultiProcessorCount);
  properties.integrated = attribute(kAttributeIntegrated) != 0;
  MD_CUDA_CALL(driver, cuDeviceTotalMem_v2, &properties.totalMemory, device);
  MD_CUDA_CALL(driver, cuDriverGetVersion, &properties.driverVersion);
  return properties;
}

// Every current card rounds a large allocation up to whole pages. Only on a device smaller than
// those is a page too much to spare, and so worth asking about.
bool allocatesInPages(const Driver& driver, int ordinal, size_t totalMemory) {
  constexpr size_t kSmallestCard = 1024 * kMiB;
  if (totalMemory > kSmallestCard) return true;

  AllocationProperties wanted;
  wanted.ordinal = ordinal;
  size_t bytes = 0;
  const Result result = driver.cuMemGetAllocationGranularity(
      &bytes, reinterpret_cast<const CUmemAllocationProp_st*>(&wanted), kMinimumGranularity);
  return result == kSuccess && bytes >= CachingAllocator::kPage;
}

// Counts a launch when its call ends, however it ends. Counting it earlier would let a wait in
// the middle of the call pass for one after it.
struct LaunchScope {
  Context& context;
  ~LaunchScope() { context.noteLaunch(); }
};

}  // namespace

Driver Gpu::startDriver(const std::string& library) {
  const Driver driver = Driver::open(library);
  MD_CUDA_CALL(driver, cuInit, 0);
  return driver;
}

std::vector<std::shared_ptr<Gpu>> Gpu::openAll(const std::string& library,
                                               const GpuOptions& options, DeviceId firstId) {
  const Driver driver = startDriver(library);
  int count = 0;
  MD_CUDA_CALL(driver, cuDeviceGetCount, &count);

  std::vector<std::shared_ptr<Gpu>> gpus;
  for (int ordinal = 0; ordinal < count; ordinal++) {
    DeviceHandle device = 0;
    MD_CUDA_CALL(driver, cuDeviceGet, &device, ordinal);
    gpus.push_back(std::make_shared<Gpu>(driver, ordinal, device, firstId + ordinal, options));
  }
  return gpus;
}

Gpu::Gpu(const Driver& driver, int ordinal, DeviceHandle device, DeviceId id, GpuOptions options)
    : options_(std::move(options)),
      properties_(queryProperties(driver, device)),
      context_(driver, device, id),
      modules_(context_),
      launcher_(std::make_unique<Launcher>(static_cast<ComputeContext&>(*this))) {
  if (options_.cacheMemory) {
    const bool isPaged = allocatesInPages(driver, ordinal, properties_.totalMemory);
    allocator_ = std::make_unique<CachingAllocator>(std::make_unique<DirectAllocator>(context_),
                                                    properties_.totalMemory, isPaged);
  } else {
    allocator_ = std::make_unique<DirectAllocator>(context_);
  }
}

Gpu::~Gpu() {
  context_.waitUntilIdle();
  context_.cleanUp([this] { launcher_.reset(); });
}

// Runs something that loads code or queues work on the compute stream. The driver needs GPU memory
// for both, and cannot take it from our cache. Repeating is safe: a launch changes an input only
// in its last kernel.
template <typename Work>
auto Gpu::compute(Work work) {
  const auto attempt = [&] {
    const LaunchScope scope{context_};
    return context_.use(work);
  };
  try {
    return attempt();
  } catch (const MemoryError&) {
    if (!releaseCache()) throw;
  }
  return attempt();
}

bool Gpu::releaseCache() {
  const size_t reserved = allocator_->stats().reserved;
  context_.noteLaunch();  // The current call may have queued kernels.
  allocator_->emptyCache();
  return allocator_->stats().reserved < reserved;
}

void Gpu::launch(const Launch& launch) {
  compute([&] { launcher_->launch(launch); });
}

BlasStatus Gpu::blasStatus() {
  return compute([&] { return launcher_->blas().status(); });
}

size_t Gpu::loadKernel(const std::string& ptx, const std::string& name) {
  return compute([&] { return modules_.loadUserKernel(ptx, name); });
}

void Gpu::launchKernel(size_t kernel, const Geometry& geometry,
                       const std::vector<Parameter>& parameters) {
  compute([&] { modules_.launchUserKernel(kernel, geometry, parameters); });
}

void Gpu::synchronize() {
  context_.synchronize();
  reportBadIndex();
}

// All the runtimes of a process use the GPU's primary context.
bool Gpu::hasMemoryOf(Device& other) {
  const auto* gpu = dynamic_cast<Gpu*>(&other);
  return gpu != nullptr && gpu->driver().cuInit == driver().cuInit &&
         gpu->context_.device() == context_.device();
}

std::unique_ptr<Fence> Gpu::fence(Wait wait) {
  return std::make_unique<ComputeFence>(context_, wait);
}

UploadRing& Gpu::uploadRing() {
  const std::lock_guard lock(pinnedMutex_);
  if (!uploadRing_) uploadRing_ = std::make_unique<UploadRing>(context_);
  return *uploadRing_;
}

std::byte* Gpu::reserveUpload(size_t bytes) {
  return uploadRing().reserve(bytes);
}

void Gpu::queueReserved(Address target, const std::byte* reserved, size_t bytes) {
  const LaunchScope scope{context_};
  context_.use([&] {
    MD_CUDA_CALL(driver(), cuMemcpyHtoDAsync_v2, target, reserved, bytes, computeStream());
  });
}

void Gpu::queueUpload(DevicePointer target, const void* source, size_t bytes) {
  std::byte* reserved = reserveUpload(bytes);
  std::memcpy(reserved, source, bytes);
  queueReserved(target, reserved, bytes);
}

void Gpu::reportBadIndex() {
  const std::lock_guard lock(pinnedMutex_);
  if (!badIndex_) return;
  auto* record = static_cast<volatile BadIndex*>(badIndex_->data());
  if (record->raised == 0) return;

  // A later kernel may be writing the record just now.
  context_.synchronize();
  record->raised = 0;
  throw IndexError(record->index, record->size);
}

bool Gpu::pin(void* start, size_t bytes) noexcept {
  try {
    context_.use([&] { MD_CUDA_CALL(driver(), cuMemHostRegister_v2, start, bytes, 0); });
    return true;
  } catch (const std::exception&) {
    // Staging works without it, and reports a lost context.
    return false;
  }
}

void Gpu::unpin(void* start) noexcept {
  context_.cleanUp([&] { driver().cuMemHostUnregister(start); });
}

void Gpu::initialize() {
  context_.use([] {});
}

// Each part has a lock of its own, so a first use on another thread waits only for what it needs.
void Gpu::warmUp() {
  context_.use([this] {
    uploadRing();
    badIndexRecord();
    for (const char* text : ptx::all()) {
      if (isWarmUpCancelled_) return;
      modules_.preload(text);
    }
    if (!isWarmUpCancelled_) launcher_->blas().warmUp();
  });
}

// An integrated GPU's staging buffers come out of its own memory, and get a 16th of it at most.
size_t Gpu::maxCopyStreams() const {
  if (!properties_.integrated) return SIZE_MAX;
  constexpr size_t kStreamBytes = CopyStream::kSlots * CopyStream::kStagingBytes;
  return std::max<size_t>(1, properties_.totalMemory / 16 / kStreamBytes);
}

std::unique_ptr<CopyStream> Gpu::makeCopyStream() {
  return std::make_unique<GpuCopyStream>(context_);
}

bool Gpu::canAccessPeer(Accelerator& source) {
  if (&source == this) return true;
  auto* peer = dynamic_cast<Gpu*>(&source);
  const bool sharesDriver = peer != nullptr && peer->driver().cuInit == driver().cuInit;
  if (!sharesDriver || peer->context_.device() == context_.device()) return false;

  const std::lock_guard lock(peersMutex_);
  const auto known = peers_.find(peer->id());
  if (known != peers_.end()) return known->second;
  // Access is one-way, and the driver may run a copy on either GPU's engine.
  return peers_[peer->id()] = enableAccessTo(*peer) && peer->enableAccessTo(*this);
}

bool Gpu::enableAccessTo(Gpu& peer) {
  return context_.use([&] {
    int isPossible = 0;
    MD_CUDA_CALL(driver(), cuDeviceCanAccessPeer, &isPossible, context_.device(),
                 peer.context_.device());
    if (isPossible == 0) return false;
    // It can still be refused, as when a GPU has too many peers. The host then relays.
    const Result result = driver().cuCtxEnablePeerAccess(peer.context_.handle(), 0);
    return result == kSuccess || result == kErrorPeerAccessAlreadyEnabled;
  });
}

FunctionHandle Gpu::function(const char* ptx, const char* name) {
  return modules_.builtIn(ptx, name);
}

DevicePointer Gpu::badIndexRecord() {
  const std::lock_guard lock(pinnedMutex_);
  if (badIndex_) return badIndexAddress_;
  auto memory = std::make_unique<PinnedMemory>(context_, sizeof(BadIndex),
                                               kHostAllocPortable | kHostAllocDeviceMap);
  new (memory->data()) BadIndex{};
  MD_CUDA_CALL(driver(), cuMemHostGetDevicePointer_v2, &badIndexAddress_, memory->data(), 0);
  badIndex_ = std::move(memory);
  return badIndexAddress_;
}

DevicePointer Gpu::allocateScratch(size_t bytes) {
  if (bytes == 0) return 0;
  const std::optional<Allocation> allocation = allocator_->allocate(bytes, Fit::kPadded);
  if (!allocation) throw MemoryError(id(), bytes);
  scratch_.emplace(allocation->address, *allocation);
  return allocation->address;
}

void Gpu::freeScratch(DevicePointer address) noexcept {
  const auto entry = scratch_.extract(address);
  if (entry.empty()) return;
  context_.noteLaunch();  // The call that queued its kernels has not ended yet.
  allocator_->free(entry.mapped());
}

}  // namespace md::cuda
