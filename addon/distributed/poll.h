// Waiting for other ranks. Neither MPI nor a CUDA event can sleep and also be cancelled.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "runtime/errors.h"

namespace md::distributed {

using CancelFlag = std::atomic<bool>;

// MPI moves data only inside its calls, so a transfer must not sleep between them. A wait for a
// rank that is still computing or saving may, and then leaves its core to that rank.
enum class Polling { kBusy, kBackingOff };

// Throws Cancelled once the flag is set.
template <typename IsDone>
void pollUntil(IsDone isDone, Polling polling, const CancelFlag& isCancelled) {
  using Clock = std::chrono::steady_clock;
  constexpr Clock::duration kBusyTime = std::chrono::milliseconds(1);
  constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(1);
  // Sleeping adds at most this fraction to a wait.
  constexpr int kWaitPerSleep = 16;

  const Clock::time_point start = Clock::now();
  while (!isDone()) {
    if (isCancelled) throw Cancelled();
    const Clock::duration waited = Clock::now() - start;
    if (polling == Polling::kBusy || waited < kBusyTime) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min(waited / kWaitPerSleep, kLongestSleep));
    }
  }
}

}  // namespace md::distributed
