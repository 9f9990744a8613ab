// One batch of copies, from the call that asks for it to its end on whichever thread runs it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "runtime/transfer/piece.h"
#include "runtime/transfer/route_run.h"

namespace md {

// Duplicates of the caller's descriptors, which it may close, and the system reuse, at any time.
class OwnedFiles {
 public:
  OwnedFiles() = default;
  ~OwnedFiles() { closeAll(); }
  OwnedFiles(const OwnedFiles&) = delete;
  OwnedFiles& operator=(const OwnedFiles&) = delete;

  // Points the piece at a duplicate. Throws FileError.
  void adopt(Piece& piece);
  void closeAll() noexcept;

 private:
  std::unordered_map<int, int> duplicates_;
};

class CopyJob {
 public:
  // Orders the job after the kernels launched so far. `onEnd`, which may be empty, is called once
  // the job has ended, on the thread that ran it.
  CopyJob(std::vector<Piece> pieces, TransferResources& resources, std::function<void()> onEnd);

  // Runs the job here, unless another thread has already taken it. Any thread may call this.
  void tryRun() noexcept;

  void cancel() noexcept;

  // Blocks until the job has ended. If it is still queued, it is run here.
  void finish() noexcept;

  bool hasEnded();
  uint64_t bytesDone() const { return progress_.bytesDone; }

  // For the runtime's thread, once the job has ended. Throws its failure, or else, on the first
  // call, the IndexError of a kernel on a device that it read.
  void report();

  const std::vector<Piece>& pieces() const { return pieces_; }

 private:
  void run();

  std::vector<Piece> pieces_;
  TransferResources& resources_;
  std::function<void()> onEnd_;
  OwnedFiles files_;
  Fences fences_;
  std::vector<std::weak_ptr<Accelerator>> sources_;
  Progress progress_;

  std::atomic<bool> isTaken_{false};
  std::mutex mutex_;
  std::condition_variable ended_;
  bool hasEnded_ = false;
  std::exception_ptr failure_;
};

}  // namespace md
