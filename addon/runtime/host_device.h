// The CPU as a back end. Its kernels run to their end on the calling thread and its helpers.
#pragma once

#include "cpu/cpu.h"
#include "runtime/device.h"
#include "runtime/host_allocator.h"
#include "runtime/system_memory.h"

namespace md {

class HostDevice final : public Device {
 public:
  Allocator& allocator() override { return allocator_; }
  MemoryInfo memoryInfo() override { return systemMemory(); }
  void launch(const Launch& launch) override { cpu::launch(launch); }
  void synchronize() override {}

 private:
  HostAllocator allocator_;
};

}  // namespace md
