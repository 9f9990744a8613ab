// Keeps lanes between copies, since pinning a staging buffer takes far longer than filling it.
// Together an accelerator's lanes are its ring: 4 MiB for each thread that has copied at once.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "runtime/device.h"

namespace md {

// Safe on any thread. No driver call is made under its lock.
class LanePool {
 public:
  std::unique_ptr<Lane> take(Accelerator& device) {
    {
      const std::lock_guard lock(mutex_);
      Lanes& lanes = idle_[&device];
      if (!lanes.empty()) {
        std::unique_ptr<Lane> lane = std::move(lanes.back());
        lanes.pop_back();
        return lane;
      }
    }
    return device.makeLane();
  }

  // The lane must have nothing in flight.
  void put(Accelerator& device, std::unique_ptr<Lane> lane) {
    const std::lock_guard lock(mutex_);
    idle_[&device].push_back(std::move(lane));
  }

  // Destroys the lanes of a device that no copy uses any more.
  void forget(Accelerator& device) {
    std::unique_lock lock(mutex_);
    const auto lanes = idle_.extract(&device);
    lock.unlock();
  }

 private:
  using Lanes = std::vector<std::unique_ptr<Lane>>;

  std::mutex mutex_;
  std::unordered_map<Accelerator*, Lanes> idle_;
};

}  // namespace md
