#include "runtime/transfer/copy_job.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <unordered_set>
#include <utility>

#include "runtime/errors.h"
#include "runtime/transfer/plan.h"

namespace md {

void OwnedFiles::adopt(Piece& piece) {
  int& duplicate = duplicates_.try_emplace(piece.source.file, -1).first->second;
  if (duplicate < 0) duplicate = fcntl(piece.source.file, F_DUPFD_CLOEXEC, 0);
  if (duplicate < 0) throw FileError(piece.index, errno);
  piece.source.file = duplicate;
}

void OwnedFiles::closeAll() noexcept {
  for (const auto& [original, duplicate] : duplicates_) {
    if (duplicate >= 0) close(duplicate);
  }
  duplicates_.clear();
}

CopyJob::CopyJob(std::vector<Piece> pieces, TransferResources& resources,
                 std::function<void()> onEnd)
    : pieces_(std::move(pieces)), resources_(resources), onEnd_(std::move(onEnd)) {
  std::unordered_set<Accelerator*> seenSources;
  for (Piece& piece : pieces_) {
    if (piece.source.isFile()) files_.adopt(piece);
    Accelerator* source = piece.source.accelerator;
    if (source != nullptr && seenSources.insert(source).second) {
      sources_.push_back(source->weak_from_this());
    }
    for (Accelerator* device : {source, piece.target.accelerator}) {
      if (device != nullptr && fences_.count(device) == 0) fences_[device] = device->fence();
    }
  }
}

void CopyJob::tryRun() noexcept {
  if (isTaken_.exchange(true)) return;
  try {
    run();
  } catch (...) {
    failure_ = std::current_exception();
  }
  // The job may outlive its devices and its runtime, so it lets go of them before it says so.
  fences_.clear();
  files_.closeAll();
  const std::function<void()> onEnd = std::exchange(onEnd_, nullptr);
  {
    const std::lock_guard lock(mutex_);
    hasEnded_ = true;
  }
  ended_.notify_all();
  if (onEnd) onEnd();
}

void CopyJob::run() {
  progress_.throwIfCancelled();
  for (const Route& route : planRoutes(pieces_)) {
    runRoute(route, fences_, progress_, resources_);
  }
}

void CopyJob::cancel() noexcept {
  progress_.isCancelled = true;
  tryRun();  // A job that is still queued ends now, not when its turn comes.
}

void CopyJob::finish() noexcept {
  tryRun();
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [this] { return hasEnded_; });
}

bool CopyJob::hasEnded() {
  const std::lock_guard lock(mutex_);
  return hasEnded_;
}

void CopyJob::report() {
  if (failure_) std::rethrow_exception(failure_);
  for (const std::weak_ptr<Accelerator>& source : std::exchange(sources_, {})) {
    if (const std::shared_ptr<Accelerator> device = source.lock()) device->reportBadIndex();
  }
}

}  // namespace md
