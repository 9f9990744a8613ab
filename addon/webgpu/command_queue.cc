#include "webgpu/command_queue.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "runtime/errors.h"
#include "runtime/exit_gate.h"

namespace md::webgpu {
namespace {

constexpr size_t kLargestBatch = 64;
constexpr size_t kMostPendingBytes = size_t{1} << 20;  // Some thousands of dispatches.
constexpr std::chrono::milliseconds kLinger{1};

// Nothing would tell a blocked thread that the worker died before it could load the addon.
constexpr std::chrono::seconds kLongestStart{60};

size_t bytesOf(const Command& command) {
  return sizeof(Command) + command.arguments.size() * sizeof(double) + command.hostBytes;
}

}  // namespace

CommandQueue& CommandQueue::instance() {
  // Never destroyed, as threads may wait on it while the process exits.
  static auto* const queue = new CommandQueue;
  return *queue;
}

bool CommandQueue::claimStart() {
  const Lock lock(mutex_);
  if (std::exchange(isClaimed_, true)) return false;
  isWorkerBusy_ = true;
  return true;
}

std::string CommandQueue::awaitStart() {
  Lock lock(mutex_);
  require(isClaimed_, "the WebGPU worker has not been started");
  if (!progress_.wait_for(lock, kLongestStart, [this] { return description_ || loss_; })) {
    setLoss("its thread did not start within a minute");
  }
  if (!description_) throw DeviceError(loss_.value_or(""), /*isLost=*/true);
  return *description_;
}

void CommandQueue::checkUsable() const {
  if (loss_) throw DeviceError(*loss_, /*isLost=*/true);
  if (exitingThread_ && *exitingThread_ != std::this_thread::get_id()) throw Cancelled();
}

void CommandQueue::wakeWorker() {
  if (wake_ && !std::exchange(isWorkerBusy_, true)) wake_();
}

void CommandQueue::push(Command command) {
  Lock lock(mutex_);
  if (pendingBytes_ > kMostPendingBytes) {
    urgency_.notify_one();
    progress_.wait(
        lock, [this] { return pendingBytes_ <= kMostPendingBytes / 2 || loss_ || exitingThread_; });
  }
  checkUsable();

  const size_t bytes = bytesOf(command);
  const bool hasReply = command.reply != nullptr;
  pending_.push_back(std::move(command));
  pendingBytes_ += bytes;
  if (hasReply) pendingReplies_++;
  if (exitingThread_) return;

  wakeWorker();
  // Waking a thread costs more than the rest of a launch, so most commands leave it asleep.
  if (hasReply || pending_.size() == kLargestBatch) urgency_.notify_one();
}

std::shared_ptr<Reply> CommandQueue::request(Command command) {
  auto reply = std::make_shared<Reply>();
  command.reply = reply;
  push(std::move(command));
  return reply;
}

std::string CommandQueue::wait(const Reply& reply) {
  Lock lock(mutex_);
  progress_.wait(lock, [&] { return reply.isDone || loss_ || exitingThread_; });
  if (reply.isDone) return reply.failure;
  checkUsable();

  // The process is exiting, so the worker must be at rest again before this returns.
  pending_.push_back({Opcode::kFence});
  pendingBytes_ += bytesOf(pending_.back());
  allowedWhileExiting_ = pending_.size();
  wakeWorker();
  progress_.wait(lock, [this] { return !isWorkerBusy_; });
  checkUsable();
  return reply.failure;
}

void CommandQueue::throwIfLost() {
  if (!isLost_) return;
  const Lock lock(mutex_);
  checkUsable();
}

void CommandQueue::reportBadIndex() {
  const Lock lock(mutex_);
  if (const std::optional<IndexError> error = std::exchange(badIndex_, std::nullopt)) {
    throw IndexError(*error);
  }
}

bool CommandQueue::pauseForExit() {
  Lock lock(mutex_);
  exitingThread_ = std::this_thread::get_id();
  progress_.notify_all();
  if (!loss_) {
    pending_.push_front({Opcode::kFence});
    pendingBytes_ += bytesOf(pending_.front());
    allowedWhileExiting_ = 1;
    wakeWorker();
    urgency_.notify_one();
  }
  if (progress_.wait_for(lock, ExitGate::kLongestWait, [this] { return !isWorkerBusy_; })) {
    return true;
  }
  setLoss("the process is exiting");
  return false;
}

void CommandQueue::setWake(std::function<void()> wake) {
  const Lock lock(mutex_);
  wake_ = std::move(wake);
}

void CommandQueue::announce(std::string description) {
  const Lock lock(mutex_);
  description_ = std::move(description);
  progress_.notify_all();
}

size_t CommandQueue::runnableCount() const {
  if (loss_) return 0;
  return std::min(kLargestBatch, exitingThread_ ? allowedWhileExiting_ : pending_.size());
}

std::vector<double> CommandQueue::take(bool linger) {
  Lock lock(mutex_);
  batch_.clear();
  if (linger) {
    urgency_.wait_for(lock, kLinger, [this] {
      return pendingReplies_ > 0 || pending_.size() >= kLargestBatch ||
             pendingBytes_ > kMostPendingBytes || exitingThread_;
    });
  }

  std::vector<double> numbers;
  const size_t count = runnableCount();
  while (batch_.size() < count) {
    const Command& command = batch_.emplace_back(std::move(pending_.front()));
    pending_.pop_front();
    pendingBytes_ -= bytesOf(command);
    if (command.reply) pendingReplies_--;
    numbers.push_back(static_cast<double>(command.opcode));
    numbers.push_back(static_cast<double>(command.arguments.size()));
    numbers.insert(numbers.end(), command.arguments.begin(), command.arguments.end());
  }
  if (exitingThread_) allowedWhileExiting_ -= count;
  if (count == 0 && !linger) isWorkerBusy_ = false;
  progress_.notify_all();
  return numbers;
}

Command& CommandQueue::inBatch(size_t position) {
  require(position < batch_.size(), "the batch has no such command");
  return batch_[position];
}

void CommandQueue::readHost(size_t position, std::byte* target, size_t bytes) {
  Lock lock(mutex_);
  const Command command = inBatch(position);
  lock.unlock();
  require(bytes > 0 && bytes == command.hostBytes, "the command has another number of bytes");
  std::memcpy(target, command.host.get(), bytes);
}

void CommandQueue::writeHost(size_t position, const std::byte* source, size_t bytes) {
  Lock lock(mutex_);
  const Command command = inBatch(position);
  lock.unlock();
  require(bytes > 0 && bytes == command.hostBytes, "the command has another number of bytes");
  std::memcpy(command.host.get(), source, bytes);
}

void CommandQueue::complete(size_t position, std::string failure) {
  const Lock lock(mutex_);
  const std::shared_ptr<Reply>& reply = inBatch(position).reply;
  if (!reply || loss_) return;
  *reply = {true, std::move(failure)};
  progress_.notify_all();
}

void CommandQueue::raiseBadIndex(int64_t index, int64_t size) {
  const Lock lock(mutex_);
  if (!badIndex_) badIndex_.emplace(index, size);
}

void CommandQueue::setLoss(const std::string& reason) {
  if (!loss_) loss_ = reason;
  isLost_ = true;
  progress_.notify_all();
}

void CommandQueue::lose(const std::string& reason) {
  const Lock lock(mutex_);
  setLoss(reason);
}

void CommandQueue::noteWorkerEnded() {
  const Lock lock(mutex_);
  wake_ = nullptr;
  isWorkerBusy_ = false;
  setLoss("its thread has ended");
}

}  // namespace md::webgpu
