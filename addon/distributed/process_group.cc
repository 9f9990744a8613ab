#include "distributed/process_group.h"

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <utility>

#include "platform/library.h"
#include "runtime/errors.h"

namespace md::distributed {
namespace {

// Never destroyed: its thread may be inside MPI when the process exits.
std::atomic<ProcessGroup*> theGroup{nullptr};

// What is wrong, or an empty text.
template <typename Work>
std::string failureOf(Work work) {
  try {
    work();
    return "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

bool areAllEmpty(const std::vector<std::string>& texts) {
  return std::all_of(texts.begin(), texts.end(), [](const auto& text) { return text.empty(); });
}

}  // namespace

ProcessGroup::ProcessGroup(std::unique_ptr<MpiLibrary> library)
    : world_(std::move(library), isCancelled_) {}

ProcessGroup& ProcessGroup::current() {
  require(theGroup != nullptr, "this process has joined no group");
  return *theGroup;
}

void ProcessGroup::join(std::unique_ptr<MpiLibrary> library, std::string location, Done done) {
  require(theGroup == nullptr, "this process has joined a group before, and MPI starts only once");
  platform::keepAddonLoaded();
  auto* group = new ProcessGroup(std::move(library));
  theGroup = group;

  // Exit handlers run newest first, and ours must run before those that MPI adds as it starts.
  std::atexit(abortUnlessLeft);
  const auto task = [group, location = std::move(location)] {
    group->world_.initialize();
    std::atexit(abortUnlessLeft);
    return Outcome{group->world_.gatherText(location)};
  };
  group->start(task, std::move(done));
}

// A launcher may take a plain exit for success, or leave the other ranks waiting.
void ProcessGroup::abortUnlessLeft() {
  ProcessGroup& group = *theGroup;
  if (group.hasLeft_) return;
  group.isCancelled_ = true;
  // The launcher drops the output that it has not yet passed on, which may say what went wrong.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  std::this_thread::sleep_until(group.earliestAbort_);
  group.world_.abort(group.failureStatus_);
  std::_Exit(group.failureStatus_);
}

void ProcessGroup::fail(int status, std::chrono::milliseconds delay) {
  failureStatus_ = status;
  earliestAbort_ = std::max(earliestAbort_, std::chrono::steady_clock::now() + delay);
  isCancelled_ = true;
}

void ProcessGroup::start(std::function<Outcome()> task, Done done) {
  require(!task_.valid(), "the group is busy");
  require(!hasLeft_ && !isCancelled_, "the group has ended");
  const auto packaged = std::make_shared<std::packaged_task<Outcome()>>(std::move(task));
  task_ = packaged->get_future();
  thread_.submit([packaged, done = std::move(done)] {
    (*packaged)();
    done();
  });
}

std::optional<Outcome> ProcessGroup::finish(std::chrono::milliseconds patience) {
  require(task_.valid(), "the group has no task");
  if (task_.wait_for(patience) != std::future_status::ready) return std::nullopt;
  Outcome outcome = task_.get();
  // After a failure, the libraries may still have pointers to the memory.
  request_ = {};
  return outcome;
}

void ProcessGroup::run(Request request, Done done) {
  require(!task_.valid() && request_.blocks.empty(), "the group is busy, or has failed");
  request_ = std::move(request);
  start([this] { return exchange(request_); }, std::move(done));
}

Outcome ProcessGroup::exchange(const Request& request) {
  Agreement agreement;
  if (request.description) agreement = world_.agree(*request.description, request.isOnGpu);
  if (!agreement.differing.empty()) return {std::move(agreement.differing)};

  for (const Collective& collective : request.onHost) {
    world_.run(collective);
  }
  try {
    if (!request.onGpu.empty()) nccl_->run(request.onGpu, isCancelled_);
  } catch (const std::exception&) {
    nccl_.reset();  // Stops its kernels, behind which freeing any memory would wait.
    throw;
  }
  return {{}, agreement.isOnGpuEverywhere};
}

void ProcessGroup::leave(std::string description, Done done) {
  const auto task = [this, description = std::move(description)] {
    Agreement agreement = world_.agree(description, false);
    if (!agreement.differing.empty()) return Outcome{std::move(agreement.differing)};
    if (nccl_) nccl_->disconnect();
    nccl_.reset();
    world_.finalize();
    hasLeft_ = true;
    return Outcome{};
  };
  start(task, std::move(done));
}

void ProcessGroup::connectGpus(const nccl::Functions& functions, std::shared_ptr<cuda::Gpu> gpu,
                               Done done) {
  start([this, functions, gpu = std::move(gpu)] { return connect(functions, gpu); },
        std::move(done));
}

Outcome ProcessGroup::connect(const nccl::Functions& functions,
                              const std::shared_ptr<cuda::Gpu>& gpu) {
  std::unique_ptr<NcclCommunicator> communicator;
  nccl::UniqueId id{};
  // A rank that failed here and went no further would leave the others waiting inside NCCL.
  std::vector<std::string> failures = world_.gatherText(failureOf([&] {
    communicator = std::make_unique<NcclCommunicator>(functions, gpu);
    if (place().rank == 0) id = communicator->makeId();
  }));
  if (!areAllEmpty(failures)) return {failures};

  world_.run({Pattern::kBroadcast, reinterpret_cast<Address>(&id), sizeof(id)});
  failures = world_.gatherText(failureOf([&] { communicator->connect(id, place()); }));
  if (areAllEmpty(failures)) {
    nccl_ = std::move(communicator);
    connectedGpu_ = gpu.get();
  }
  return {failures};
}

}  // namespace md::distributed
