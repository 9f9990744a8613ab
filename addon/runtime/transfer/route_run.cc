#include "runtime/transfer/route_run.h"

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

#include "cpu/cpu.h"
#include "runtime/errors.h"
#include "runtime/exit_gate.h"
#include "runtime/transfer/host_step.h"

namespace md {
namespace {

// Less than this is not worth waking a thread for.
constexpr size_t kBytesPerThread = 4 * kMiB;

// What the threads of one route share.
struct SharedRun {
  const Route& route;
  const Fences& fences;
  Progress& progress;
  LanePool& lanes;
  std::atomic<size_t> nextChunk{0};
  std::atomic<bool> hasFailed{false};
  std::exception_ptr failure{};  // Written only by the thread that set `hasFailed`.

  const Chunk* takeChunk() {
    const size_t index = nextChunk++;
    if (hasFailed || index >= route.chunks.size()) return nullptr;
    progress.throwIfCancelled();
    return &route.chunks[index];
  }
};

// One thread's share of a route.
class Carrier {
 public:
  explicit Carrier(SharedRun& run) : run_(run), route_(run.route) {}

  void run() noexcept {
    try {
      carryChunks();
    } catch (...) {
      if (!run_.hasFailed.exchange(true)) run_.failure = std::current_exception();
      if (sourceLane_) sourceLane_->drain();
      if (targetLane_) targetLane_->drain();
    }
    if (sourceLane_) run_.lanes.put(*route_.source, std::move(sourceLane_));
    if (targetLane_) run_.lanes.put(*route_.target, std::move(targetLane_));
  }

 private:
  void carryChunks() {
    const Chunk* chunk = run_.takeChunk();
    if (chunk == nullptr) return;
    takeLanes();

    int slot = 0;
    startDownloads(*chunk, slot);
    while (chunk != nullptr) {
      const int nextSlot = (slot + 1) % Lane::kSlots;
      // Only a download gains from claiming its chunk early.
      const Chunk* ahead = sourceLane_ ? run_.takeChunk() : nullptr;
      if (ahead != nullptr) startDownloads(*ahead, nextSlot);
      deliver(*chunk, slot);
      chunk = sourceLane_ ? ahead : run_.takeChunk();
      slot = nextSlot;
    }
    for (int step = 0; step < Lane::kSlots; step++) {
      awaitArrival((slot + step) % Lane::kSlots);
    }
  }

  void takeLanes() {
    if (route_.target != nullptr) {
      targetLane_ = run_.lanes.take(*route_.target);
      // Even a new buffer may be memory that a queued kernel still uses under its old name.
      targetLane_->waitFor(*run_.fences.at(route_.target));
    }
    if (route_.source == nullptr) return;
    Fence& sourceFence = *run_.fences.at(route_.source);
    if (!route_.isDirect) {
      sourceLane_ = run_.lanes.take(*route_.source);
      sourceLane_->waitFor(sourceFence);
    } else if (route_.source != route_.target) {
      // Left to the target's lane, a kernel's crash would be missed, or blamed on the target.
      sourceFence.await();
    }
  }

  void startDownloads(const Chunk& chunk, int slot) {
    if (!sourceLane_) return;
    std::byte* staging = sourceLane_->staging(slot);
    for (const Span& span : chunk.downloads) {
      sourceLane_->download(staging + span.offset, span.address, span.bytes);
    }
    sourceLane_->mark(slot);
  }

  void deliver(const Chunk& chunk, int slot) {
    awaitArrival(slot);
    if (route_.isDirect) {
      for (const DirectSpan& span : chunk.directSpans) {
        targetLane_->copy(span.target, *route_.source, span.source, span.bytes);
      }
    } else {
      passThroughHost(chunk, slot);
    }

    if (targetLane_) {
      targetLane_->mark(slot);
      inFlight_[slot] = chunk.payload;
    } else {
      run_.progress.bytesDone += chunk.payload;
    }
  }

  void passThroughHost(const Chunk& chunk, int slot) {
    const std::byte* sourceStaging = sourceLane_ ? sourceLane_->staging(slot) : nullptr;
    std::byte* targetStaging = targetLane_ ? targetLane_->staging(slot) : nullptr;
    if (sourceLane_) sourceLane_->await(slot);
    for (const Fragment& fragment : chunk.fragments) {
      hostStep_.run(fragment, sourceStaging, targetStaging);
    }
    for (const Span& span : chunk.uploads) {
      targetLane_->upload(span.address, targetStaging + span.offset, span.bytes);
    }
  }

  // Waits for what was last sent from a slot of the target's lane.
  void awaitArrival(int slot) {
    if (inFlight_[slot] == 0) return;
    targetLane_->await(slot);
    run_.progress.bytesDone += std::exchange(inFlight_[slot], 0);
  }

  SharedRun& run_;
  const Route& route_;
  std::unique_ptr<Lane> sourceLane_;
  std::unique_ptr<Lane> targetLane_;
  std::array<size_t, Lane::kSlots> inFlight_{};
  HostStep hostStep_;
};

size_t threadsFor(const Route& route) {
  if (route.isDirect) return 1;
  const bool needsTwoLanes = route.source != nullptr && route.target != nullptr;
  const size_t limit = needsTwoLanes ? kMaxCopyThreads / 2 : kMaxCopyThreads;
  const auto cores = static_cast<size_t>(cpu::threadCount());
  return std::max<size_t>(1, std::min({route.payload / kBytesPerThread, cores, limit}));
}

}  // namespace

void Progress::throwIfCancelled() const {
  if (isCancelled || ExitGate::isClosing()) throw Cancelled();
}

void runRoute(const Route& route, const Fences& fences, Progress& progress,
              TransferResources& resources) {
  SharedRun run{route, fences, progress, resources.lanes};
  resources.helpers.share(threadsFor(route) - 1, [&run] { Carrier(run).run(); });
  if (run.failure) std::rethrow_exception(run.failure);
}

}  // namespace md
