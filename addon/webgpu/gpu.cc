#include "webgpu/gpu.h"

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/numbers.h"

namespace md::webgpu {
namespace {

constexpr int kOffsetBits = 32;

double segmentOf(Address address) {
  return static_cast<double>(address >> kOffsetBits);
}

double offsetOf(Address address) {
  return static_cast<double>(address & ((Address{1} << kOffsetBits) - 1));
}

std::shared_ptr<std::byte[]> allocateOnHost(size_t bytes) {
  return std::shared_ptr<std::byte[]>(new std::byte[bytes]);
}

// A copy to or from `host`, which lies in `block`.
Command makeCopy(Opcode opcode, Address address, const std::shared_ptr<std::byte[]>& block,
                 const std::byte* host, size_t bytes) {
  const std::shared_ptr<std::byte> shared(block, block.get() + (host - block.get()));
  const auto size = static_cast<double>(bytes);
  return {opcode, {segmentOf(address), offsetOf(address), size}, shared, bytes};
}

class Segments final : public SegmentSource {
 public:
  Segments(size_t totalMemory, size_t largestBuffer)
      : freeBytes_(totalMemory),
        largestBuffer_(std::min(largestBuffer, size_t{1} << kOffsetBits)) {}

  std::optional<Address> allocateSegment(size_t bytes) override {
    if (bytes > std::min(freeBytes_, largestBuffer_)) return std::nullopt;
    const Address segment = Address{queue_.newId()} << kOffsetBits;
    const Command command{Opcode::kAllocate, {segmentOf(segment), static_cast<double>(bytes)}};
    if (!queue_.wait(*queue_.request(command)).empty()) return std::nullopt;
    freeBytes_ -= bytes;
    return segment;
  }

  void freeSegment(Address segment, size_t bytes) noexcept override {
    freeBytes_ += bytes;
    try {
      queue_.push({Opcode::kFree, {segmentOf(segment)}});
    } catch (const std::exception&) {
      // The device is gone, and the segment with it.
    }
  }

  size_t freeBytes() override { return freeBytes_; }
  void throwIfLost() override { queue_.throwIfLost(); }

 private:
  CommandQueue& queue_ = CommandQueue::instance();
  size_t freeBytes_;
  const size_t largestBuffer_;
};

// Copies are queued behind the kernels, so only the host ever has to wait for those.
class QueueFence final : public Fence {
 public:
  void synchronize() override { CommandQueue::instance().synchronize(); }
};

class QueueStream final : public CopyStream {
 public:
  std::byte* staging(int slot) override { return staging_.get() + slot * kStagingBytes; }

  void waitFor(const Fence& /*fence*/) override {}

  // No host memory is pinned for this device, so the source is always a staging buffer.
  void upload(Address target, const std::byte* pinned, size_t bytes) override {
    queue_.push(makeCopy(Opcode::kUpload, target, staging_, pinned, bytes));
  }

  void download(std::byte* staged, Address source, size_t bytes) override {
    queue_.push(makeCopy(Opcode::kDownload, source, staging_, staged, bytes));
  }

  void copy(Address /*target*/, Accelerator& /*device*/, Address /*source*/,
            size_t /*bytes*/) override {
    throw std::logic_error("a WebGPU device has no peer");
  }

  void record(int slot, Wait /*wait*/) override {
    events_[slot] = queue_.request({Opcode::kFence});
  }

  void synchronize(int slot, Wait /*wait*/) override {
    if (events_[slot]) queue_.wait(*events_[slot]);
  }

  void drain() noexcept override {
    try {
      queue_.synchronize();
    } catch (const std::exception&) {
      // Nothing more will run.
    }
  }

 private:
  CommandQueue& queue_ = CommandQueue::instance();
  const std::shared_ptr<std::byte[]> staging_ = allocateOnHost(kSlots * kStagingBytes);
  std::array<std::shared_ptr<Reply>, kSlots> events_;
};

}  // namespace

Gpu::Gpu(size_t totalMemory, size_t largestBuffer)
    : totalMemory_(totalMemory),
      allocator_(std::make_unique<Segments>(totalMemory, largestBuffer), totalMemory,
                 /*isPaged=*/false) {}

uint32_t Gpu::compile(const std::string& code, size_t bindingCount) {
  const uint32_t pipeline = queue_.newId();
  const std::shared_ptr<std::byte[]> text = allocateOnHost(code.size());
  std::copy_n(reinterpret_cast<const std::byte*>(code.data()), code.size(), text.get());

  Command command{Opcode::kCompile};
  command.arguments = {static_cast<double>(pipeline), static_cast<double>(bindingCount),
                       static_cast<double>(code.size())};
  command.host = {text, text.get()};
  command.hostBytes = code.size();
  const std::string failure = queue_.wait(*queue_.request(std::move(command)));
  if (!failure.empty()) throw DeviceError(failure, /*isLost=*/false);
  return pipeline;
}

void Gpu::dispatch(Numbers numbers, const BufferTable& buffers) {
  constexpr size_t kHeader = 5;
  constexpr size_t kPerBinding = 3;
  require(numbers.length >= kHeader, "the command ends early");
  const auto most = static_cast<int64_t>((numbers.length - kHeader) / kPerBinding);
  const int64_t bindingCount = toWhole(numbers.data[kHeader - 1], "the command ends early", most);

  std::vector<double> arguments(numbers.data, numbers.data + numbers.length);
  for (int64_t index = 0; index < bindingCount; index++) {
    double* binding = &arguments[kHeader + index * kPerBinding];
    const BufferId id = toBufferId(binding[0]);
    if (id == 0) continue;

    const Buffer& buffer = buffers.usable(id);
    require(buffer.device == this, "the buffer is on another device");
    const size_t offset = toWhole(binding[1], "an offset must be a whole number");
    const size_t bytes = toWhole(binding[2], "a size must be a whole number");
    require(offset + bytes <= buffer.allocation.size, "the range lies outside its buffer");
    binding[0] = segmentOf(buffer.allocation.address);
    binding[1] = offsetOf(buffer.allocation.address + offset);
  }
  queue_.push({Opcode::kDispatch, std::move(arguments)});
}

MemoryInfo Gpu::memoryInfo() {
  queue_.throwIfLost();
  return {totalMemory_ - allocator_.stats().reserved, totalMemory_};
}

void Gpu::synchronize() {
  queue_.synchronize();
  queue_.reportBadIndex();
}

std::unique_ptr<Fence> Gpu::fence(Wait /*wait*/) {
  queue_.throwIfLost();
  return std::make_unique<QueueFence>();
}

std::byte* Gpu::reserveUpload(size_t bytes) {
  reserved_ = allocateOnHost(bytes);
  return reserved_.get();
}

void Gpu::queueReserved(Address target, const std::byte* reserved, size_t bytes) {
  queue_.push(makeCopy(Opcode::kUpload, target, reserved_, reserved, bytes));
}

void Gpu::waitUntilIdle() noexcept {
  try {
    queue_.synchronize();
  } catch (const std::exception&) {
    // The next call meets the same failure.
  }
}

std::unique_ptr<CopyStream> Gpu::makeCopyStream() {
  return std::make_unique<QueueStream>();
}

}  // namespace md::webgpu
