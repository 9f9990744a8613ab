// WebGPU's calls are asynchronous JavaScript, so one worker thread makes them all. This queue takes
// commands to it from the other threads, and lets those block until one is done.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "kernels/catalog.h"

namespace md::webgpu {

struct DeviceError : std::runtime_error {
  DeviceError(const std::string& message, bool isLost)
      : std::runtime_error(message), isLost(isLost) {}

  bool isLost;
};

// src/runtime/webgpu/worker/commands.ts has the same list, with the arguments of each.
enum class Opcode { kAllocate, kFree, kUpload, kDownload, kCompile, kDispatch, kFence };

struct Reply {
  bool isDone = false;
  std::string failure;  // Empty if the command succeeded.
};

struct Command {
  Opcode opcode;
  std::vector<double> arguments{};
  // The host memory that it reads or fills. It is shared, since a wait can end early.
  std::shared_ptr<std::byte> host{};
  size_t hostBytes = 0;
  std::shared_ptr<Reply> reply{};
};

// There is one for the process, which outlives every runtime. Any thread may call any method.
class CommandQueue {
 public:
  static CommandQueue& instance();

  // Says whether the caller is the first, and so must start the worker.
  bool claimStart();
  // What the worker said of the adapter, in JSON. Throws DeviceError if it found none.
  std::string awaitStart();

  // These block while the queue is full, and throw DeviceError once the device is lost.
  void push(Command command);
  std::shared_ptr<Reply> request(Command command);
  // Gives the command's failure, which is empty if it had none.
  std::string wait(const Reply& reply);
  void synchronize() { wait(*request({Opcode::kFence})); }

  void throwIfLost();
  void reportBadIndex();

  // A number that no other segment or pipeline of the process has. It is never 0.
  uint32_t newId() { return ++lastId_; }

  // Node ends the worker when the process exits, which crashes if Dawn is at work. This brings it
  // to rest, or says that it could not in time. From then on, commands run only while the calling
  // thread waits for one, as it may in a later exit handler.
  bool pauseForExit();

  // The rest is for the worker. Any thread may call `wake`, until the next call of `setWake`.
  void setWake(std::function<void()> wake);
  void announce(std::string description);
  // Ends the last batch, and gives the next: each command's opcode, argument count and arguments.
  // With `linger` it waits a moment for more. If that is off and there are none, the worker must
  // go idle until it is woken.
  std::vector<double> take(bool linger);
  // These name a command by its position in the batch.
  void readHost(size_t position, std::byte* target, size_t bytes);
  void writeHost(size_t position, const std::byte* source, size_t bytes);
  void complete(size_t position, std::string failure);
  void raiseBadIndex(int64_t index, int64_t size);
  // The first reason stays.
  void lose(const std::string& reason);
  void noteWorkerEnded();

 private:
  using Lock = std::unique_lock<std::mutex>;

  void checkUsable() const;
  void wakeWorker();
  void setLoss(const std::string& reason);
  size_t runnableCount() const;
  Command& inBatch(size_t position);

  std::mutex mutex_;
  std::condition_variable progress_;  // The worker has done something.
  std::condition_variable urgency_;   // The worker should stop lingering.
  std::function<void()> wake_;

  std::deque<Command> pending_;
  size_t pendingBytes_ = 0;
  size_t pendingReplies_ = 0;
  std::vector<Command> batch_;

  bool isClaimed_ = false;
  bool isWorkerBusy_ = false;
  std::optional<std::string> description_;
  std::optional<std::string> loss_;
  std::atomic<bool> isLost_{false};
  std::optional<IndexError> badIndex_;
  std::atomic<uint32_t> lastId_{0};

  std::optional<std::thread::id> exitingThread_;
  size_t allowedWhileExiting_ = 0;  // How many of the first pending commands may still run.
};

}  // namespace md::webgpu
