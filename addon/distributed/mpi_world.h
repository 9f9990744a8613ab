// Collectives on host memory, of any size, which can be cancelled.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "distributed/collective.h"
#include "distributed/mpi_library.h"
#include "distributed/poll.h"

namespace md::distributed {

// What the ranks learn of each other's calls, before any data moves.
struct Agreement {
  // Each rank's description of its call. Empty if they are all the same.
  std::vector<std::string> differing;
  bool isOnGpuEverywhere = false;
};

// One thread calls every method but `abort`.
class MpiWorld {
 public:
  MpiWorld(std::unique_ptr<MpiLibrary> library, const CancelFlag& isCancelled)
      : library_(std::move(library)), isCancelled_(isCancelled) {}

  void initialize();
  void finalize();
  const Place& place() const { return place_; }

  // MPI itself would hang, or mix up the data, if the ranks' calls differed.
  Agreement agree(const std::string& description, bool isOnGpu);

  void run(const Collective& collective);

  // Every rank's text, by rank.
  std::vector<std::string> gatherText(const std::string& text);

  // Does nothing if the other thread is stuck inside the library.
  void abort(int status) noexcept;

 private:
  template <typename Start>
  void complete(Polling polling, Start start);
  template <typename T>
  void allReduce(T* data, size_t count, DType dtype, Reduction reduction);
  void broadcast(std::byte* data, size_t bytes, int root);
  void allGather(std::byte* data, size_t bytesPerRank);

  const std::unique_ptr<MpiLibrary> library_;
  const CancelFlag& isCancelled_;
  std::timed_mutex libraryMutex_;
  Place place_;
  bool isInitialized_ = false;
};

}  // namespace md::distributed
