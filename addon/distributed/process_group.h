// This process's part in a job. MPI can be started once, so there is one group, and it lasts until
// the process ends. A thread of its own makes every call to MPI and NCCL, one task at a time.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "distributed/mpi_world.h"
#include "distributed/nccl_communicator.h"
#include "runtime/shared_block.h"
#include "runtime/worker_pool.h"

namespace md::distributed {

struct Request {
  // If there is one, the ranks first compare theirs, and do nothing more if they differ.
  std::optional<std::string> description;
  bool isOnGpu = false;
  std::vector<Collective> onHost;
  std::vector<Collective> onGpu;
  // The memory of the collectives, which must outlast a task that was given up.
  std::vector<std::shared_ptr<SharedBlock>> blocks;
};

struct Outcome {
  // One for each rank, or none. Each task says what they are.
  std::vector<std::string> texts;
  bool isOnGpuEverywhere = false;
};

// One thread, the same each time, calls the methods. Each that takes a `done` starts a task.
class ProcessGroup {
 public:
  using Done = std::function<void()>;

  // Gives each rank's `location`. Throws if this process has joined before.
  static void join(std::unique_ptr<MpiLibrary> library, std::string location, Done done);

  // Throws unless `join` was called.
  static ProcessGroup& current();

  // Gives the descriptions if they differ. `leave` ends MPI if they do not.
  void run(Request request, Done done);
  void leave(std::string description, Done done);

  // Gives each rank's reason for failing, which is empty if it connected. Unless all did, none
  // stays connected.
  void connectGpus(const nccl::Functions& functions, std::shared_ptr<cuda::Gpu> gpu, Done done);

  // Waits for the task, and gives its outcome or throws its error. Nothing if it is not over yet.
  std::optional<Outcome> finish(std::chrono::milliseconds patience);

  // Gives up the task, and has the exit of this process end the whole job with `status`. It does
  // so no sooner than `delay` from now, which another rank may need to print its error.
  void fail(int status, std::chrono::milliseconds delay);

  // These two are for when no task is under way.
  const Place& place() const { return world_.place(); }
  const Device* connectedGpu() const { return connectedGpu_; }

 private:
  explicit ProcessGroup(std::unique_ptr<MpiLibrary> library);

  static void abortUnlessLeft();
  void start(std::function<Outcome()> task, Done done);
  Outcome exchange(const Request& request);
  Outcome connect(const nccl::Functions& functions, const std::shared_ptr<cuda::Gpu>& gpu);

  CancelFlag isCancelled_{false};
  std::atomic<bool> hasLeft_{false};
  std::atomic<int> failureStatus_{1};
  std::chrono::steady_clock::time_point earliestAbort_;
  MpiWorld world_;
  std::unique_ptr<NcclCommunicator> nccl_;
  const Device* connectedGpu_ = nullptr;

  Request request_;
  std::future<Outcome> task_;
  WorkerPool thread_{1};
};

}  // namespace md::distributed
