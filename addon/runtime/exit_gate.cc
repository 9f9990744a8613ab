#include "runtime/exit_gate.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "platform/process.h"

namespace md {
namespace {

// Exiting concerns the whole process, so these alone are shared by all runtimes.
std::atomic<bool> closing{false};
std::atomic<int> holders{0};

void closeGate() {
  if (closing.exchange(true)) return;
  const auto deadline = std::chrono::steady_clock::now() + ExitGate::kLongestWait;
  while (holders > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

void ExitGate::arm() {
  platform::beforeLibrariesShutDown(closeGate);
}

bool ExitGate::isClosing() {
  return closing;
}

ExitGate::ExitGate() {
  holders++;
}

ExitGate::~ExitGate() {
  holders--;
}

}  // namespace md
